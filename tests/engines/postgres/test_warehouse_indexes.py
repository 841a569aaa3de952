"""PostgreSQL recognizes an existing index, however its table was named when it was created."""

from trailhouse.config import Config
from trailhouse.warehouse import connect_warehouse


def test_qualified_table_name_creates_no_duplicate_index(create_workspace):
    harness = create_workspace("postgres")
    with connect_warehouse(Config(warehouse=harness.location), harness.directory, write=True) as warehouse:
        warehouse.execute("CREATE TABLE t (a integer, b integer)")
        for table in ("t", '"t"', warehouse.names.qualify_public("t")):
            warehouse.create_index(table, ["a"])
            warehouse.create_range_index(table, ["a", "b"])
        assert warehouse.fetch_all("SELECT count(*) FROM pg_indexes WHERE tablename = 't'") == [(2,)]
