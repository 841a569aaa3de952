"""The `schema` command."""

import json

import trailhouse


def print_schema() -> None:
    """Print the project file's JSON Schema, for editors."""
    print(json.dumps(trailhouse.schema(), indent=2))
