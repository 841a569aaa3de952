"""The path of a DuckDB file."""

from pathlib import Path

from trailhouse.core.errors import UsageError


def resolve_database_path(location: str, base_directory: Path) -> Path:
    """Return the absolute path for `location`, which is a path or a duckdb:/// URL."""
    path = location.removeprefix("duckdb:///")
    if "://" in path:
        raise UsageError("A DuckDB file's URL must have three slashes before its path, as in duckdb:///a.duckdb.")
    return (base_directory / Path(path).expanduser()).resolve()
