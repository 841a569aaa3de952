"""The indexes that a load creates for the feed's consumers."""

from tests.support.files import configure_file_job, write_inbox_file

INDEXED_TABLES_QUERY = "SELECT tablename FROM pg_indexes WHERE tablename LIKE 'sales%' ORDER BY 1"


def test_creates_pull_indexes_for_new_and_recreated_table(create_workspace):
    harness = create_workspace("postgres")
    configure_file_job(harness)
    harness.project.feed.add_consumer("bi", ["sales"])
    write_inbox_file(harness, "a", "1,10")
    harness.run()
    assert harness.fetch_column(INDEXED_TABLES_QUERY) == ["sales", "sales_past", "sales_past"]
    harness.execute("DROP TABLE sales CASCADE")
    harness.run()
    assert harness.fetch_column(INDEXED_TABLES_QUERY) == ["sales", "sales_past", "sales_past"]
