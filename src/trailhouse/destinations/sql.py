"""A table in a SQL database. Its checkpoint is a row of `trailhouse_positions`, updated in the same transaction."""

import json
from contextlib import AbstractContextManager
from datetime import datetime
from typing import override

import pyarrow as pa

from trailhouse.core import column_types
from trailhouse.core.errors import TrailhouseError, UsageError, require_extra
from trailhouse.destinations.base import ChangeSet, Checkpoint, Destination
from trailhouse.engines.base.destination import DESTINATION_LABEL, ROW_ID_COLUMN, SqlDestination
from trailhouse.engines.registry import find_destination_engine

# This table exists in users' databases, so its definition must not change. Its column `turn` is `Checkpoint.version`.
POSITIONS_TABLE = "trailhouse_positions"


class SqlTableDestination(Destination):
    def __init__(self, url: str, table: str) -> None:
        self._url = url
        self._table = table

    @override
    def read_checkpoint(self, job: str) -> Checkpoint:
        with open_destination(self._url) as database, database.transaction():
            if database.get_column_names(POSITIONS_TABLE) is None:
                _create_positions_table(database)
            existing_columns = database.get_column_names(self._table)
            query = f"SELECT job, audit_sid, loaded_at, column_types, turn FROM {POSITIONS_TABLE} WHERE table_name = $1"
            rows = database.fetch_rows(query, self._table)
            if not rows:
                if existing_columns is not None:
                    raise UsageError(
                        f"{DESTINATION_LABEL} has a table {self._table} that no pull created. Choose another name with "
                        "--table."
                    )
                # The row is committed before the table is created, because some engines cannot roll back DDL.
                statement = f"INSERT INTO {POSITIONS_TABLE} (table_name, job, turn) VALUES ($1, $2, 0)"
                database.execute(statement, self._table, job)
                return Checkpoint(job)
            [(stored_job, audit_sid, loaded_at, types_json, version)] = rows
            types = {name: column_types.parse_type(text).type for name, text in json.loads(types_json or "{}").items()}
            has_dropped_columns = not set(types).issubset(existing_columns or ())
            if audit_sid is not None and has_dropped_columns:
                database.execute(f"UPDATE {POSITIONS_TABLE} SET audit_sid = NULL WHERE table_name = $1", self._table)
                audit_sid = None
            return Checkpoint(
                job=job if existing_columns is None else stored_job,
                audit_sid=audit_sid,
                loaded_at=datetime.fromisoformat(loaded_at) if loaded_at else None,
                column_types=types,
                version=version,
            )

    @override
    def write_changes(self, changes: ChangeSet, previous: Checkpoint) -> None:
        with open_destination(self._url) as database, database.transaction():
            self._apply_schema(database, changes.schema, previous)
            self._advance_checkpoint(database, changes, previous.version)
            if changes.is_snapshot:
                database.delete_all_rows(self._table)
            else:
                database.delete_rows(self._table, changes.iter_deleted_row_ids())
            database.insert_rows(self._table, changes.schema, changes.iter_inserted_rows())

    def _apply_schema(self, database: SqlDestination, schema: pa.Schema, previous: Checkpoint) -> None:
        existing_columns = database.get_column_names(self._table)
        if existing_columns is None:
            database.create_table(self._table, schema)
            return
        if previous.column_types:
            retyped_columns = previous.list_retyped_columns(schema)
        else:
            # The table remains from a first pull that failed, so its types are unknown.
            retyped_columns = [name for name in schema.names if name != ROW_ID_COLUMN]
        for column in schema:
            if column.name not in existing_columns:
                database.add_column(self._table, column)
            elif column.name in retyped_columns:
                database.alter_column_type(self._table, column)

    def _advance_checkpoint(self, database: SqlDestination, changes: ChangeSet, expected_version: int) -> None:
        types_json = json.dumps({column.name: column_types.format_sql_type(column.type) for column in changes.schema})
        statement = f"""
            UPDATE {POSITIONS_TABLE} SET job = $1, audit_sid = $2, loaded_at = $3, column_types = $4, turn = turn + 1
            WHERE table_name = $5 AND turn = $6
        """
        loaded_at = changes.loaded_at.isoformat()
        updated_count = database.execute(
            statement, changes.job, changes.audit_sid, loaded_at, types_json, self._table, expected_version
        )
        if not updated_count:
            raise TrailhouseError(
                f"{DESTINATION_LABEL}: another pull wrote to {self._table} concurrently, so this one wrote nothing. "
                "Pull again."
            )


def open_destination(url: str) -> AbstractContextManager[SqlDestination]:
    """Connect to the database at `url`. If its driver is missing, raise a `UsageError` that names the extra."""
    engine = find_destination_engine(url)
    if engine.open_destination is None:
        raise UsageError(f"--into does not support {engine.name} databases.")
    names_driver = "+" in url.partition("://")[0]
    if engine.destination_uses_source_driver and not names_driver:
        engine.require_source_driver()
    with require_extra(engine.name):
        return engine.open_destination(url)


def _create_positions_table(database: SqlDestination) -> None:
    bigint = database.get_type_name(pa.int64())
    text = database.get_type_name(column_types.TEXT)
    database.execute(f"""
        CREATE TABLE {POSITIONS_TABLE} (
            table_name varchar(63) NOT NULL PRIMARY KEY, job varchar(63) NOT NULL, audit_sid {bigint},
            loaded_at varchar(32), column_types {text}, turn {bigint} NOT NULL
        )
    """)
