"""The tables outside the warehouse that a pull can keep equal to a job's table."""

lazy from trailhouse.destinations.sql import open_destination

__all__ = ["open_destination"]
