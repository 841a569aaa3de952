"""Creates the tables of format 1. The format is released, so these definitions must not change."""

from trailhouse.core.errors import WarehouseError
from trailhouse.engines.base.warehouse import Warehouse

# SmartLoader's layout.
_DIM_AUDIT_COLUMNS = {
    "audit_sid": "bigint NOT NULL",
    "time_created": "timestamp DEFAULT timezone('UTC', now())",
    "date_sid": "integer NOT NULL",
    "process_id": "varchar(100) NOT NULL",
    "status": "integer DEFAULT 1",
    **{f"integer_col_{number}": "bigint" for number in range(1, 10)},
    **{f"varchar_col_{number}": "varchar(1000)" for number in range(1, 10)},
}


def migrate(warehouse: Warehouse) -> None:
    for name in ("loads", "rejects", "feed_requests", "feed_fetches"):
        if warehouse.get_schema(name) is not None:
            raise WarehouseError(
                f"{warehouse.label} already has a table {name}, a name that Trailhouse needs. Rename it."
            )
    _create_job_tables(warehouse)
    _create_or_extend_dim_audit(warehouse)
    _create_load_details(warehouse)
    _create_feed_tables(warehouse)


def _create_job_tables(warehouse: Warehouse) -> None:
    names = warehouse.names
    warehouse.execute(f"""
        CREATE SCHEMA IF NOT EXISTS {names.qualify_schema(names.metadata_schema)};
        CREATE TABLE {names.meta} (format integer NOT NULL, home text NOT NULL, last_audit_sid bigint NOT NULL);
        CREATE TABLE {names.jobs} (job text NOT NULL, layout text NOT NULL, state text NOT NULL);
        CREATE TABLE {names.files} (
            job text NOT NULL, path text NOT NULL, signature text NOT NULL, digest text NOT NULL,
            settings text NOT NULL, audit_sid bigint NOT NULL, first_sid bigint NOT NULL, spelling text
        );
        CREATE TABLE {names.actions} (
            audit_sid bigint NOT NULL, job text NOT NULL, action text NOT NULL, target bigint
        );
        CREATE TABLE {names.restored} (job text NOT NULL, _row_id bigint NOT NULL, root bigint NOT NULL);
        CREATE TABLE {names.erased} (job text NOT NULL, record_key text NOT NULL, audit_sid bigint NOT NULL);
        CREATE TABLE {names.rejects} (
            audit_sid bigint NOT NULL, job text NOT NULL, "position" bigint, reason text NOT NULL, raw text,
            code text NOT NULL, source_key text, fault_offset integer, record text, digest bigint, mended_sid bigint
        )
    """)
    warehouse.insert_row(names.meta, {"format": 0, "home": names.schema, "last_audit_sid": 0})


def _create_or_extend_dim_audit(warehouse: Warehouse) -> None:
    """Create `dim_audit`, or add the missing columns to one that another loader created."""
    dim_audit = warehouse.names.dim_audit
    existing_schema = warehouse.get_schema("dim_audit")
    if existing_schema is None:
        definitions = ", ".join(f"{name} {definition}" for name, definition in _DIM_AUDIT_COLUMNS.items())
        warehouse.execute(f"CREATE TABLE {dim_audit} ({definitions})")
        return
    existing_columns = {name.lower() for name in existing_schema.names}
    if "audit_sid" not in existing_columns:
        raise WarehouseError(f"{warehouse.label} has a table dim_audit with no audit_sid column. Rename that table.")
    for name, definition in _DIM_AUDIT_COLUMNS.items():
        if name not in existing_columns:
            column_type = definition.split()[0]
            warehouse.execute(f"ALTER TABLE {dim_audit} ADD COLUMN {name} {column_type}")


def _create_load_details(warehouse: Warehouse) -> None:
    # These values get their own table because the unused columns of dim_audit belong to the user.
    names = warehouse.names
    warehouse.execute(f"""
        CREATE TABLE {names.load_details} (
            audit_sid bigint NOT NULL, rows_unchanged bigint, inserted bigint, updated bigint, deleted bigint,
            error text, notes text
        );
        CREATE VIEW {names.loads} AS
        SELECT a.audit_sid,
               a.varchar_col_2 AS job,
               a.varchar_col_1 AS file,
               CASE a.status WHEN 1 THEN 'loaded' WHEN 0 THEN 'superseded' ELSE 'failed' END AS status,
               a.time_created AS started_at,
               CAST(a.integer_col_1 AS double precision) / 1000 AS seconds,
               a.integer_col_2 AS rows_read,
               a.integer_col_4 AS rows_loaded,
               coalesce(d.rows_unchanged, 0) AS rows_unchanged,
               a.integer_col_6 AS rows_filtered,
               coalesce(a.integer_col_3, 0) + coalesce(a.integer_col_9, 0) AS rows_rejected,
               d.inserted, d.updated, d.deleted, d.error, d.notes
        FROM {names.dim_audit} a LEFT JOIN {names.load_details} d ON d.audit_sid = a.audit_sid
    """)
    for table in (names.dim_audit, names.load_details):
        warehouse.create_index(table, ["audit_sid"])


def _create_feed_tables(warehouse: Warehouse) -> None:
    names = warehouse.names
    warehouse.execute(f"""
        CREATE TABLE {names.feed_requests} (
            audit_sid bigint NOT NULL, job text NOT NULL, loaded_at timestamp NOT NULL, status text NOT NULL,
            inserted bigint NOT NULL, updated bigint NOT NULL, deleted bigint NOT NULL,
            PRIMARY KEY (job, audit_sid)
        );
        CREATE TABLE {names.feed_fetches} (
            consumer text NOT NULL, job text NOT NULL, audit_sid bigint NOT NULL,
            fetched_at timestamp NOT NULL DEFAULT timezone('UTC', now()),
            status text NOT NULL CHECK (status IN ('fetched', 'acknowledged', 'failed')),
            message text CHECK (length(message) <= 2000),
            FOREIGN KEY (job, audit_sid) REFERENCES {names.feed_requests} (job, audit_sid)
        );
        CREATE TABLE {names.consumers} (consumer text NOT NULL, token_hash text, granted_role text);
        CREATE TABLE {names.subscriptions} (consumer text NOT NULL, job text NOT NULL)
    """)
    warehouse.create_index(names.feed_fetches, ["consumer", "job", "status", "audit_sid"])
    warehouse.create_expiry_guard()
