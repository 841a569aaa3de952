"""SAP HANA."""

from trailhouse.engines.base.engine import Engine
lazy from trailhouse.engines.generic.destination import SqlAlchemyDestination
lazy from trailhouse.engines.hana.source import create_source

ENGINE = Engine(
    name="hana",
    url_schemes=r"hana(\+hdbcli)?",
    driver_module="sqlalchemy_hana",
    create_source=lambda name, url, base_directory: create_source(name, url, base_directory),
    open_destination=lambda url: SqlAlchemyDestination.from_url(url),
)
