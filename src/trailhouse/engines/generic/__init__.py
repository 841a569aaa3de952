"""Any other database that SQLAlchemy supports."""

from trailhouse.engines.base.engine import Engine
lazy from trailhouse.engines.generic.destination import SqlAlchemyDestination
lazy from trailhouse.engines.generic.source import create_source

ENGINE = Engine(
    name="generic",
    url_schemes=r".*",
    create_source=lambda name, url, base_directory: create_source(name, url, base_directory),
    open_destination=lambda url: SqlAlchemyDestination.from_url(url),
)
