"""SQLite."""

from trailhouse.engines.base.engine import Engine
lazy from trailhouse.engines.sqlite.destination import SqliteDestination
lazy from trailhouse.engines.sqlite.source import create_source
lazy from trailhouse.engines.sqlite.triggers import SqliteTriggers

ENGINE = Engine(
    name="sqlite",
    url_schemes=r"sqlite(\+pysqlite)?",
    create_source=lambda name, url, base_directory: create_source(name, url, base_directory),
    get_triggers_class=lambda: SqliteTriggers,
    open_destination=lambda url: SqliteDestination.from_url(url),
)
