"""The history of the rows of a table that has a key, for `trailhouse history`."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import pyarrow as pa

from trailhouse.conversion.casts import convert_to_text
from trailhouse.core.column_types import TEXT, TIMESTAMP
from trailhouse.core.enums import RecordMode
from trailhouse.core.errors import UsageError
from trailhouse.core.identifiers import quote_identifiers, quote_literal
from trailhouse.core.rows import Rows
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.warehouse import actions
from trailhouse.warehouse.key_lookup import build_key_condition
from trailhouse.warehouse.table import JobTable

_OPERATIONS = {RecordMode.NEW_IMAGE: "insert", RecordMode.AFTER_IMAGE: "update", RecordMode.REVERSE_IMAGE: "delete"}
_CHANGE_COLUMNS = {"audit_sid": pa.int64(), "_changed_at": TIMESTAMP, "_changed_by": TEXT}
_FIELD_COLUMNS = dict.fromkeys(["_operation", "_field_name", "_old_value", "_new_value"], TEXT)


def query_row_history(warehouse: Warehouse, table: JobTable, values: Sequence[object], as_of: datetime | None) -> Rows:
    """Return the field changes of the rows whose key starts with `values`, or those rows at the load time `as_of`."""
    assert table.metadata is not None
    key = table.metadata.key
    condition = build_key_condition(table, values)
    key_description = ", ".join(f"{name} = {value}" for name, value in zip(key, values, strict=False))
    pruned_until = actions.get_pruned_until(warehouse, table.name)
    if as_of is None:
        rows = _query_field_changes(warehouse, table, key, condition)
        notes = [f"The history before {pruned_until} has been pruned."] if pruned_until else []
        empty_note = f"{table.name} has no history of a row with {key_description}."
    else:
        if pruned_until and as_of < pruned_until:
            raise UsageError(
                f"The history of {table.name} before {pruned_until} has been pruned. Ask for a later time."
            )
        rows = _query_rows_as_of(warehouse, table, key, condition, as_of)
        notes = [f"As of {as_of} in load time (UTC), not on the source's clock."]
        empty_note = f"{table.name} held no row with {key_description} then."
    if not len(rows):
        notes.append(empty_note)
    return Rows(rows.schema, rows.batches(), notes)


def _query_rows_as_of(
    warehouse: Warehouse, table: JobTable, key: Sequence[str], condition: str, as_of: datetime
) -> Rows:
    timestamp = f"CAST({quote_literal(str(as_of))} AS timestamp)"
    return warehouse.stream_query(f"""
        SELECT {quote_identifiers(table.public_columns)}, audit_sid, _valid_from, _valid_to
        FROM {warehouse.names.qualify_history_view(table.name)}
        WHERE {condition} AND coalesce(_valid_from <= {timestamp}, true) AND coalesce(_valid_to > {timestamp}, true)
        ORDER BY {quote_identifiers(key)}
    """)


def _query_field_changes(warehouse: Warehouse, table: JobTable, key: Sequence[str], condition: str) -> Rows:
    changes = warehouse.stream_query(f"""
        SELECT {quote_identifiers([*table.public_columns, *_CHANGE_COLUMNS])}, _recordmode
        FROM {warehouse.names.qualify_changes_view(table.name)}
        WHERE {condition} ORDER BY {quote_identifiers(key)}, audit_sid, _seq
    """)
    fields = [changes.schema.field(name) for name in key]
    for name, type_ in (_CHANGE_COLUMNS | _FIELD_COLUMNS).items():
        # A generated column loses its underscore, unless a key column has that name.
        plain_name = name.removeprefix("_")
        fields.append(pa.field(name if plain_name in key else plain_name, type_))
    schema = pa.schema(fields)
    value_columns = [name for name in table.public_columns if name not in key]
    field_changes = _split_into_field_changes(changes, key, value_columns)
    return Rows.from_dicts(schema, [dict(zip(schema.names, row, strict=True)) for row in field_changes])


def _split_into_field_changes(changes: Rows, key: Sequence[str], value_columns: Sequence[str]) -> Iterator[list[Any]]:
    """Yield a row for each field that a change affects, or one row without a field if it affects none."""
    before_image: dict[str, str | None] = {}
    for batch in changes.batches():
        texts = {name: convert_to_text(batch[name], errors="backslashreplace").to_pylist() for name in value_columns}
        for index, change in enumerate(batch.select([*key, *_CHANGE_COLUMNS, "_recordmode"]).to_pylist()):
            mode = RecordMode(change.pop("_recordmode"))
            image = {name: texts[name][index] for name in value_columns}
            match mode:
                case RecordMode.BEFORE_IMAGE:
                    before_image = image
                    continue
                case RecordMode.NEW_IMAGE:
                    old, new = {}, image
                case RecordMode.REVERSE_IMAGE:
                    old, new = image, {}
                case _:
                    old, new = before_image, image
            prefix = [*change.values(), _OPERATIONS[mode]]
            changed_names = [name for name in value_columns if old.get(name) != new.get(name)]
            for name in changed_names:
                yield [*prefix, name, old.get(name), new.get(name)]
            if not changed_names:
                yield [*prefix, None, None, None]
