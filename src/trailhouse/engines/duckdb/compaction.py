"""Compacts a DuckDB database by copying it to a new file that replaces it. DuckDB never overwrites freed blocks."""

import os
import shutil
import stat
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from graphlib import TopologicalSorter
from pathlib import Path

from trailhouse.core.errors import BusyError, WarehouseError
from trailhouse.core.identifiers import quote_identifier, quote_identifiers, quote_literal
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.engines.duckdb.database_file import get_wal_path

REPLACES_OPEN_FILES = os.name == "posix"
_NEW_DATABASE = "_trailhouse_fresh"
_IN_CURRENT_DATABASE = "database_name = current_database()"
_HEADER_BYTES = 4096
_STORAGE_VERSION = f"""
    SELECT database_name, rtrim(tags['storage_version'], '+') FROM duckdb_databases() WHERE {_IN_CURRENT_DATABASE}
"""
_STORED_COLUMNS = f"""
    SELECT lower(schema_name), lower(table_name), list(column_name ORDER BY column_index)
    FROM duckdb_columns() SEMI JOIN duckdb_tables() USING (table_oid)
    WHERE {_IN_CURRENT_DATABASE} AND NOT is_generated GROUP BY ALL
"""
_FOREIGN_KEYS = f"""
    SELECT lower(schema_name), lower(table_name), lower(referenced_table), constraint_column_names,
           referenced_column_names
    FROM duckdb_constraints() WHERE {_IN_CURRENT_DATABASE} AND constraint_type = 'FOREIGN KEY'
"""

# A schema and a table name.
type _TableKey = tuple[str, str]
# Pairs of a referencing column and the column that it references.
type _ForeignKey = list[tuple[str, str]]


def compact_database(warehouse: Warehouse, path: Path) -> None:
    """Replace the file at `path` with a compacted copy, in one rename. `warehouse` is unusable afterward."""
    _require_single_connection(warehouse, path)
    [(old_database, storage_version)] = warehouse.fetch_all(_STORAGE_VERSION)
    try:
        with _create_work_directory(path) as work_directory:
            new_path = work_directory / "fresh"
            options = f"STORAGE_VERSION {quote_literal(storage_version)}"
            warehouse.execute(f"ATTACH {quote_literal(str(new_path))} AS {_NEW_DATABASE} ({options})")
            _copy_tables(warehouse, old_database)
            _copy_triggers(warehouse, old_database)
            # DuckDB finds a write-ahead log by the name of its file, so neither file may have one at the rename.
            warehouse.execute(f"CHECKPOINT {_NEW_DATABASE}; CHECKPOINT {quote_identifier(old_database)}")
            _require_single_connection(warehouse, path)
            if REPLACES_OPEN_FILES:
                _replace_while_locked(warehouse, old_database, new_path, path)
            else:
                _replace_after_closing(warehouse, old_database, new_path, path)
    except OSError as error:
        raise WarehouseError(
            f"Cannot compact the warehouse {path}: {error.strerror}. Check the free space and the permissions of its "
            "directory."
        ) from None


def _require_single_connection(warehouse: Warehouse, path: Path) -> None:
    [(connection_count,)] = warehouse.fetch_all("FROM duckdb_connection_count()")
    if connection_count > 1:
        raise BusyError(
            f"Cannot compact the warehouse {path}: this program has another connection to it, so the file cannot be "
            "replaced. Close that connection, and try again."
        )


@contextmanager
def _create_work_directory(path: Path) -> Iterator[Path]:
    """Yield a private directory beside `path`, and remove it afterward."""
    directory = path.with_name(f"{path.name}.compact")
    # The copies and spill files that killed processes left behind may contain deleted values.
    shutil.rmtree(directory, ignore_errors=True)
    for spill_file in path.with_name(f"{path.name}.tmp").glob("duckdb_temp_*"):
        spill_file.unlink()
    directory.mkdir(mode=0o700)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _copy_tables(warehouse: Warehouse, old_database: str) -> None:
    # Only the schema is copied by COPY FROM DATABASE, which fails on the rows of a table that references itself.
    warehouse.execute(
        "SET preserve_insertion_order = true; "
        f"COPY FROM DATABASE {quote_identifier(old_database)} TO {_NEW_DATABASE} (SCHEMA)"
    )
    columns_by_table = {
        (schema, name): quote_identifiers(columns) for schema, name, columns in warehouse.fetch_all(_STORED_COLUMNS)
    }
    sorter = TopologicalSorter[_TableKey](dict.fromkeys(columns_by_table, ()))
    self_references: defaultdict[_TableKey, list[_ForeignKey]] = defaultdict(list)
    for schema, name, referenced_name, columns, referenced_columns in warehouse.fetch_all(_FOREIGN_KEYS):
        if referenced_name == name:
            self_references[schema, name].append(list(zip(columns, referenced_columns, strict=True)))
        else:
            sorter.add((schema, name), (schema, referenced_name))
    for table in sorter.static_order():
        source = quote_identifier(old_database, *table)
        target = quote_identifier(_NEW_DATABASE, *table)
        insert = f"INSERT INTO {target} ({columns_by_table[table]}) SELECT {columns_by_table[table]} FROM {source} s"
        if table in self_references:
            _copy_parents_first(warehouse, insert, source, target, self_references[table])
        else:
            warehouse.execute(insert)


def _copy_parents_first(
    warehouse: Warehouse, insert: str, source: str, target: str, foreign_keys: list[_ForeignKey]
) -> None:
    """Copy a table that references itself through `foreign_keys`, one level of its hierarchy at a time."""
    has_parents = " AND ".join(_build_has_parent(target, foreign_key) for foreign_key in foreign_keys)
    ready_query = f"SELECT rowid AS id FROM {source} s WHERE rowid IN (FROM _pending) AND {has_parents}"
    with warehouse.create_temp_table("_pending", f"SELECT rowid AS id FROM {source}") as pending_count:
        while pending_count:
            with warehouse.create_temp_table("_ready", ready_query) as ready_count:
                # Rows that reference each other in a cycle never become ready. DuckDB's error then identifies them.
                row_ids = "_ready" if ready_count else "_pending"
                warehouse.execute(f"{insert} WHERE rowid IN (FROM {row_ids})")
                pending_count -= warehouse.execute(f"DELETE FROM _pending WHERE id IN (FROM {row_ids})")


def _build_has_parent(target: str, foreign_key: _ForeignKey) -> str:
    """Return the condition that the row `s` references no row, or one that is already in `target`."""
    is_null = " OR ".join(f"s.{quote_identifier(column)} IS NULL" for column, _ in foreign_key)
    matches = " AND ".join(
        f"s.{quote_identifier(column)} = p.{quote_identifier(referenced)}" for column, referenced in foreign_key
    )
    return f"({is_null} OR EXISTS (FROM {target} p WHERE {matches}))"


def _copy_triggers(warehouse: Warehouse, old_database: str) -> None:
    """Copy the triggers, which COPY FROM DATABASE omits. Call this after copying the rows, which must not fire them."""
    query = f"SELECT schema_name, sql FROM duckdb_triggers() WHERE {_IN_CURRENT_DATABASE}"
    for schema, statement in warehouse.fetch_all(query):
        warehouse.execute(
            f"USE {quote_identifier(_NEW_DATABASE, schema)}; {statement} USE {quote_identifier(old_database)}"
        )


def _copy_permissions(new_path: Path, old_stat: os.stat_result) -> None:
    # Only root may change the owner, and other users may only choose one of their own groups.
    for owner, group in ((old_stat.st_uid, -1), (-1, old_stat.st_gid)):
        with suppress(PermissionError):
            os.chown(new_path, owner, group)
    new_path.chmod(stat.S_IMODE(old_stat.st_mode))


def _replace_after_closing(warehouse: Warehouse, old_database: str, new_path: Path, path: Path) -> None:
    """Replace the file on Windows, which cannot replace an open one. Fail if another process opens it first."""
    warehouse.execute(f"ATTACH ':memory:' AS _placeholder; USE _placeholder; DETACH {_NEW_DATABASE}")
    copied_mtime = path.stat().st_mtime_ns
    warehouse.execute(f"DETACH {quote_identifier(old_database)}")
    with suppress(PermissionError):
        if path.stat().st_mtime_ns == copied_mtime and not get_wal_path(path).exists():
            new_path.replace(path)
            return
    raise BusyError(f"Another process opened the warehouse {path} as it was being compacted. Try again.")


def _replace_while_locked(warehouse: Warehouse, old_database: str, new_path: Path, path: Path) -> None:
    _copy_permissions(new_path, path.stat())
    # Closing any handle on a file releases this process's lock on it, so this one stays open until after the DETACH.
    with path.open("r+b", buffering=0) as old_file:
        new_path.replace(path)
        _sync_directory(path.parent)
        # A process that has opened the old file but not yet locked it would replay the new file's write-ahead log into
        # it. Erasing the header makes that process fail first. A file with another hard link is a backup, and is kept.
        if not os.fstat(old_file.fileno()).st_nlink:
            old_file.write(bytes(_HEADER_BYTES))
        warehouse.execute(f"USE {_NEW_DATABASE}; DETACH {quote_identifier(old_database)}")


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
