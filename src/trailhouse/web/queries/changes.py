"""The rows that one load inserted, updated and deleted."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from trailhouse.core.enums import LoadStatus, RecordMode
from trailhouse.core.identifiers import quote_identifier
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.warehouse import actions
from trailhouse.warehouse.jobs import read_stored_job
from trailhouse.warehouse.key_lookup import get_record_key
from trailhouse.web.queries.common import is_trail_table
from trailhouse.web.queries.pagination import Page, Pagination, Row

# Each value is also the column of `loads` that counts such changes.
type ChangeKind = Literal["inserted", "updated", "deleted"]
type TextValues = dict[str, str | None]

_KINDS_BY_MODE: dict[RecordMode, ChangeKind] = {
    RecordMode.NEW_IMAGE: "inserted",
    RecordMode.AFTER_IMAGE: "updated",
    RecordMode.REVERSE_IMAGE: "deleted",
}
_TRAIL_COLUMNS = ["record_id", "operation_dt", "operation_cd", "user_id", "field_name", "old_value", "new_value"]
_MAX_FULL_SORT_ROWS = 100_000


@dataclass(frozen=True)
class RowChange:
    """A changed row, with its values as text. Only an update has a `before_image`."""

    kind: ChangeKind
    text_values: TextValues
    before_image: TextValues | None


@dataclass(frozen=True)
class LoadChanges:
    """A page of a load's changes. `key_columns` identify a row's record, and are empty for a keyless job."""

    columns: list[str]
    key_columns: list[str]
    page: Page[RowChange]
    is_pruned: bool


def get_load_changes(
    warehouse: Warehouse, load: Row, change_kind: ChangeKind | None = None, page_number: int = 1
) -> LoadChanges | None:
    """Return a page of the changes of `load` in feed order, or None if it has none or its table was dropped."""
    modes = [mode for mode, kind in _KINDS_BY_MODE.items() if change_kind in (None, kind)]
    change_count = sum(load[_KINDS_BY_MODE[mode]] or 0 for mode in modes)
    if not change_count or load["status"] == LoadStatus.FAILED:
        return None
    table, _ = read_stored_job(warehouse, load["job"])
    if table.metadata is None or table.was_dropped:
        return None
    key_columns = get_record_key(table)
    if is_trail_table(table.metadata):
        columns = _TRAIL_COLUMNS
    else:
        columns = list(dict.fromkeys([*key_columns, *table.public_columns]))

    load_rows = f"{warehouse.names.qualify_changes_view(table.name)} WHERE audit_sid = {int(load['audit_sid'])}"
    mode_condition = _build_mode_condition(modes)
    selected_rows = f"{load_rows} AND {mode_condition}"
    is_pruned = load["audit_sid"] <= actions.get_last_pruned_load(warehouse, table.name)
    if is_pruned:
        [(change_count,)] = warehouse.fetch_all(f"SELECT count(*) FROM {selected_rows}")
    pagination = Pagination(page_number, change_count)

    # Finding the range first means that all columns are read only for the rows of the page.
    first_seq, last_seq = _find_sequence_range(warehouse, selected_rows, pagination)
    select_list = ", ".join(f"CAST({quote_identifier(name)} AS text)" for name in columns)
    before_image_condition = "false"
    if RecordMode.AFTER_IMAGE in modes:
        before_image_condition = _build_mode_condition([RecordMode.BEFORE_IMAGE])
    rows = warehouse.fetch_all(f"""
        SELECT _recordmode, {select_list} FROM {load_rows}
        AND _seq BETWEEN {first_seq - 1} AND {last_seq}
        AND ((_seq >= {first_seq} AND {mode_condition}) OR {before_image_condition})
        ORDER BY _seq
    """)
    return LoadChanges(columns, key_columns, Page(_build_row_changes(rows, columns), pagination), is_pruned)


def _build_mode_condition(modes: Collection[RecordMode]) -> str:
    literals = ", ".join(f"'{mode}'" for mode in modes)
    return f"_recordmode IN ({literals})"


def _find_sequence_range(warehouse: Warehouse, source: str, pagination: Pagination) -> tuple[int, int]:
    """Return the first and last `_seq` of the page. `source` is a table and a WHERE clause."""
    if pagination.total_rows > _MAX_FULL_SORT_ROWS:
        # The highest `_seq` of any `end_offset` rows is an upper bound for the page. Rows are stored almost in order,
        # so the first rows of an unordered scan give a bound that leaves little to sort.
        [(upper_bound,)] = warehouse.fetch_all(f"""
            SELECT coalesce(max(_seq), 0) FROM (SELECT _seq FROM {source} LIMIT {pagination.end_offset}) first_rows
        """)
        source += f" AND _seq <= {upper_bound}"
    [(first_seq, last_seq)] = warehouse.fetch_all(f"""
        SELECT min(_seq), max(_seq) FROM (SELECT _seq FROM {source} ORDER BY _seq {pagination.limit_clause}) page_rows
    """)
    return first_seq or 0, last_seq or 0


def _build_row_changes(rows: Iterable[tuple[Any, ...]], columns: Sequence[str]) -> list[RowChange]:
    """Convert rows of `_recordmode` and `columns`, pairing each before image with the row that follows it."""
    changes = []
    before_image = None
    for mode, *texts in rows:
        text_values = dict(zip(columns, texts, strict=True))
        if mode == RecordMode.BEFORE_IMAGE:
            before_image = text_values
        else:
            changes.append(RowChange(_KINDS_BY_MODE[mode], text_values, before_image))
            before_image = None
    return changes
