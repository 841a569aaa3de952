"""The HTTP service, which serves the feed and the console."""
