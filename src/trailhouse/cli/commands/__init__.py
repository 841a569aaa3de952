"""The command functions. Their docstrings are the help texts."""
