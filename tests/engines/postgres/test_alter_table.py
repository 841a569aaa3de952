"""Schema changes on PostgreSQL, with concurrent readers and the user's dependent objects."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.files import configure_file_job, fetch_sales, write_inbox_file
from trailhouse import RunError

CREATE_TRIGGERS = """
    CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
    CREATE TRIGGER "on" BEFORE INSERT ON sales FOR EACH ROW EXECUTE FUNCTION f();
    CREATE TRIGGER always AFTER TRUNCATE ON sales EXECUTE FUNCTION f();
    ALTER TABLE sales ENABLE ALWAYS TRIGGER always;
    CREATE TRIGGER off AFTER INSERT ON sales EXECUTE FUNCTION f();
    ALTER TABLE sales DISABLE TRIGGER off
"""
CREATE_INBOUND_FOREIGN_KEY = """
    ALTER TABLE sales ADD UNIQUE (id);
    CREATE TABLE notes (id bigint);
    INSERT INTO notes VALUES (1);
    ALTER TABLE notes ADD CONSTRAINT "of sales" FOREIGN KEY (id) REFERENCES sales (id) ON DELETE CASCADE;
    COMMENT ON CONSTRAINT "of sales" ON notes IS 'It''s mine'
"""
CREATE_OUTBOUND_FOREIGN_KEYS = """
    CREATE TABLE ids (id bigint PRIMARY KEY);
    INSERT INTO ids VALUES (2), (3);
    ALTER TABLE sales ADD FOREIGN KEY (id) REFERENCES ids NOT VALID;
    CREATE TABLE all_ids (id bigint PRIMARY KEY);
    INSERT INTO all_ids VALUES (1), (2), (3);
    ALTER TABLE sales ADD FOREIGN KEY (id) REFERENCES all_ids;
    ALTER TABLE sales ADD FOREIGN KEY (id) REFERENCES all_ids DEFERRABLE INITIALLY DEFERRED
"""
CREATE_PUBLICATION = "ALTER TABLE sales REPLICA IDENTITY FULL; CREATE PUBLICATION user_publication FOR TABLE sales"
FORCE_ROW_SECURITY = "ALTER TABLE sales ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"
CREATE_DEPENDENT_OBJECTS = (
    CREATE_TRIGGERS,
    CREATE_INBOUND_FOREIGN_KEY,
    CREATE_OUTBOUND_FOREIGN_KEYS,
    CREATE_PUBLICATION,
    FORCE_ROW_SECURITY,
)
DEPENDENT_OBJECTS_QUERY = """
    SELECT tgname::text, tgenabled::text FROM pg_trigger WHERE NOT tgisinternal
    UNION ALL SELECT conname, concat(pg_get_constraintdef(oid), obj_description(oid)) FROM pg_constraint
    UNION ALL SELECT pubname, tablename FROM pg_publication_tables
    UNION ALL SELECT relname, 'forced' FROM pg_class WHERE relforcerowsecurity ORDER BY 1, 2
"""
BEGIN_SNAPSHOT = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM feed_requests"


@pytest.fixture
def sales_project(create_workspace):
    """A PostgreSQL project whose table `sales` has an integer `amount`, two rows and one past version."""
    harness = create_workspace("postgres")
    configure_file_job(harness, key="id")
    write_inbox_file(harness, "a", "1,10", "2,20")
    write_inbox_file(harness, "b", "2,21")
    harness.run()
    return harness


def wait_until_blocked_on_lock(harness):
    query = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    while not harness.fetch_rows(query):
        time.sleep(0.01)


@pytest.mark.parametrize("statements", [(), CREATE_DEPENDENT_OBJECTS], ids=["plain", "dependent_objects"])
def test_widening_preserves_rows_of_older_snapshot(sales_project, statements):
    sales_project.execute(*statements)
    queries = [f"SELECT id, amount FROM {name} ORDER BY 1, 2" for name in ("sales", "sales_history", "sales_changes")]
    original_rows = [sales_project.fetch_rows(query) for query in queries]
    original_objects = sales_project.fetch_rows(DEPENDENT_OBJECTS_QUERY)
    with sales_project.connect() as reader:
        reader.execute(BEGIN_SNAPSHOT)
        write_inbox_file(sales_project, "c", "2,0.5", "3,30")
        sales_project.run()
        assert [reader.execute(query).fetchall() for query in queries] == original_rows
    assert fetch_sales(sales_project) == [(1, 10), (2, 0.5), (3, 30)]
    assert sales_project.fetch_rows(DEPENDENT_OBJECTS_QUERY) == original_objects


def test_widening_does_not_deadlock_with_reader_of_referencing_table(sales_project):
    sales_project.execute(CREATE_INBOUND_FOREIGN_KEY)
    write_inbox_file(sales_project, "c", "3,0.5")
    with ThreadPoolExecutor(1) as executor, sales_project.connect() as reader:
        reader.execute("BEGIN; SELECT FROM notes")
        run_future = executor.submit(sales_project.run)
        wait_until_blocked_on_lock(sales_project)
        assert reader.execute("SELECT FROM sales").rowcount == 2
        reader.execute("COMMIT")
        assert run_future.result().counts.inserted == 1
    assert sales_project.fetch_column("SELECT id FROM notes") == [1]


@pytest.mark.parametrize("publication_target", ["ALL TABLES", "TABLE sales (id, _row_id)"])
def test_widening_does_not_reinsert_rows_if_publication_cannot_be_suspended(sales_project, publication_target):
    sales_project.execute(f"CREATE PUBLICATION user_publication FOR {publication_target} WITH (publish = 'insert')")
    with sales_project.connect() as reader:
        reader.execute(BEGIN_SNAPSHOT)
        write_inbox_file(sales_project, "c", "3,0.5")
        sales_project.run()
        assert reader.execute("SELECT FROM sales").rowcount == 0
    assert fetch_sales(sales_project) == [(1, 10), (2, 21), (3, 0.5)]


def test_widening_fires_no_user_trigger(sales_project):
    sales_project.execute(
        "CREATE TABLE fired (id bigint)",
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql "
        "AS 'BEGIN INSERT INTO fired SELECT NEW.id; RETURN NEW; END'",
        "CREATE TRIGGER t AFTER INSERT ON sales FOR EACH ROW EXECUTE FUNCTION f()",
    )
    write_inbox_file(sales_project, "c", "3,0.5")
    sales_project.run()
    assert sales_project.fetch_column("SELECT id FROM fired") == [3]


@pytest.mark.parametrize("relation", ["sales", "sales_history"])
def test_widening_error_names_dependent_view(sales_project, relation):
    sales_project.execute(f"CREATE VIEW user_view AS SELECT amount FROM {relation}")
    write_inbox_file(sales_project, "c", "3,0.5")
    with pytest.raises(RunError, match=r"view user_view depends on .* Drop the objects that depend on it"):
        sales_project.run()


@pytest.mark.parametrize("lock_order", [("sales", "sales_changes"), ("_trailhouse.sales_past", "sales_history")])
@pytest.mark.parametrize(("header", "row"), [("id,amount,note", "3,30,new"), ("id,amount", "3,0.5")])
def test_schema_change_does_not_deadlock_with_reader_in_any_lock_order(sales_project, lock_order, header, row):
    first_relation, second_relation = lock_order
    write_inbox_file(sales_project, "c", row, header=header)
    with ThreadPoolExecutor(1) as executor, sales_project.connect() as reader:
        reader.execute(f"BEGIN; SELECT FROM {first_relation}")
        run_future = executor.submit(sales_project.run)
        wait_until_blocked_on_lock(sales_project)
        assert reader.execute(f"SELECT FROM {second_relation}").rowcount >= 3
        reader.execute("COMMIT")
        assert run_future.result().counts.inserted == 1


def test_widening_times_out_if_reader_holds_lock(sales_project):
    job = {"kind": "file", "files": "inbox/*.csv", "key": "id"}
    sales_project.configure(lock_timeout="300ms", jobs={"sales": job})
    write_inbox_file(sales_project, "c", "3,0.5")
    with sales_project.connect() as reader:
        reader.execute("BEGIN; SELECT FROM sales")
        with pytest.raises(RunError, match=r"another connection has locked \(lock_timeout=0\.3s"):
            sales_project.run()
