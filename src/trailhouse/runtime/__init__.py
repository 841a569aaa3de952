"""Runs jobs: connections, locks, retries, scheduling and load events."""
