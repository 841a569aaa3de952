"""One module per kind of job. Each turns a source into changes, and knows no engine."""
