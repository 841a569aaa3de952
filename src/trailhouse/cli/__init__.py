"""The command-line interface, a thin layer over the library."""

from trailhouse.cli.app import create_application
from trailhouse.cli.entry_point import main

__all__ = ["create_application", "main"]
