"""The web console: read-only pages for signed-in users."""
