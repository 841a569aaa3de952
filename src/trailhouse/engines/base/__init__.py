"""The interfaces that an engine implements."""
