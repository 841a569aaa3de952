"""The entry points for reading a source database and building its triggers."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trailhouse.core import redaction
from trailhouse.core.errors import UsageError
from trailhouse.core.urls import escape_credentials
from trailhouse.engines.registry import find_engine
lazy from trailhouse.engines.base.source import SourceDatabase
lazy from trailhouse.engines.base.triggers import AuditTriggers


@contextmanager
def open_source_database(name: str, url: str, base_directory: Path) -> Iterator[SourceDatabase]:
    """Connect to the source `name`. Relative paths in `url` are resolved from `base_directory`."""
    with create_source_database(name, url, base_directory).open_connection() as source:
        yield source


def create_source_database(name: str, url: str, base_directory: Path) -> SourceDatabase:
    """Return the source `name` without connecting to it."""
    redaction.register_url_secrets(url)
    if not re.match(r"[\w+]+://", url):
        raise UsageError(
            f"Source {name} is not a URL. Write one such as postgresql://user@host/db or sqlite:///crm.db, "
            "or ${NAME} to read one from the environment."
        )
    engine = find_engine(url)
    assert engine.create_source is not None
    engine.require_source_driver()
    return engine.create_source(name, escape_credentials(url), base_directory)


def get_triggers_class(source: SourceDatabase) -> type[AuditTriggers]:
    """Return the trigger builder for the engine of `source`, or raise `UsageError` if it has none."""
    engine = find_engine(source.url)
    if engine.get_triggers_class is None:
        raise UsageError(
            f"{source.error_prefix}: Trailhouse writes no triggers for this engine and driver. Have the table's owner "
            "create the audit table that docs/triggers.md describes, or use a checksum job."
        )
    return engine.get_triggers_class()
