"""Errors, identifiers, column types and batch utilities that every other package uses."""
