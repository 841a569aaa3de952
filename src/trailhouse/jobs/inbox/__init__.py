"""Finds the new files of a job, plans their loads, and archives them."""
