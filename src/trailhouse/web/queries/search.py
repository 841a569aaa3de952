"""The search for records by a part of their key."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from trailhouse.core.enums import RecordMode
from trailhouse.core.errors import suggest_choice
from trailhouse.core.identifiers import quote_identifier, quote_identifiers, quote_literal
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.warehouse import get_mart_dialect
from trailhouse.warehouse.jobs import list_table_metadata, read_stored_job
from trailhouse.warehouse.key_lookup import get_record_key
from trailhouse.warehouse.table import JobTable
from trailhouse.web.queries.common import NotFoundError, is_trail_table
from trailhouse.web.queries.pagination import PAGE_SIZE, Page, paginate_list

MAX_MATCHES = 500
# The number of latest changes in which an empty search looks for records.
_RECENT_CHANGE_COUNT = 5000


@dataclass(frozen=True)
class RecordMatch:
    """A matching record. `key` has its values as text, as `history` takes them. Only a trail has a `buscomp`."""

    key: list[str]
    buscomp: str | None
    changed_at: datetime | None


@dataclass(frozen=True)
class SearchResult:
    job: str
    key_columns: list[str]
    page: Page[RecordMatch]


@dataclass(frozen=True)
class _ChangeSource:
    """A FROM item with one row for each change of a record, and the SQL expressions that a search reads from it."""

    from_item: str
    sequence_number: str
    changed_at: str
    buscomp_aggregate: str


def list_keyed_jobs(warehouse: Warehouse) -> list[str]:
    """Return the names of the jobs that have a key, trails first."""
    metadata_by_job = list_table_metadata(warehouse)
    keyed_jobs = [job for job, metadata in metadata_by_job.items() if metadata.key]
    return sorted(keyed_jobs, key=lambda job: (not is_trail_table(metadata_by_job[job]), job))


def get_keyed_table(warehouse: Warehouse, job: str) -> JobTable:
    """Return the table of `job`. Raise NotFoundError if it has no key or does not exist."""
    keyed_jobs = list_keyed_jobs(warehouse)
    if job not in keyed_jobs:
        raise NotFoundError(f"No job {job} has loaded records that have a key. {suggest_choice(job, keyed_jobs)}")
    table, _ = read_stored_job(warehouse, job)
    if table.was_dropped:
        raise NotFoundError(f"The table {job} has been dropped. Run its job to load it again.")
    return table


def search_records(warehouse: Warehouse, job: str, text: str, page_number: int = 1) -> SearchResult:
    """Return a page of the first `MAX_MATCHES` records that match `text`, exact matches first, including deleted ones.

    A trail's record id must start with `text`. Any other key must contain each word of it. An empty `text` selects
    the most recently changed records.
    """
    table = get_keyed_table(warehouse, job)
    assert table.metadata is not None
    key_columns = get_record_key(table)
    is_trail = is_trail_table(table.metadata)
    source = _get_change_source(warehouse, table, is_trail=is_trail)
    text = text.strip()
    if text:
        words = re.findall(r"[^\s,·]+", text) or [text]
        is_exact_match = f"{_build_search_text(key_columns)} = lower({quote_literal(' '.join(words))})"
        order = f"{is_exact_match} DESC, {quote_identifiers(key_columns)}"
        limit = MAX_MATCHES
        if is_trail:
            record_ids = ", ".join(map(quote_literal, _find_record_ids(warehouse, table, text))) or "NULL"
            condition = f"record_id IN ({record_ids})"
        else:
            condition = _build_word_condition(warehouse, table, words, order)
    else:
        order = f"max({source.sequence_number}) DESC"
        limit = PAGE_SIZE
        condition = f"{source.sequence_number} >= {table.metadata.next_sequence_number - _RECENT_CHANGE_COUNT}"

    # ORDER BY prefers an output column to a key column, and PostgreSQL names an unaliased one after its function.
    key_texts = ", ".join(f"{_cast_to_text(name)} AS _key_{index}" for index, name in enumerate(key_columns))
    rows = warehouse.fetch_all(f"""
        SELECT {source.buscomp_aggregate} AS _buscomp, max({source.changed_at}) AS _last_change, {key_texts}
        FROM {source.from_item} WHERE {condition} GROUP BY {quote_identifiers(key_columns)}
        ORDER BY {order} LIMIT {limit}
    """)
    matches = [RecordMatch(key, buscomp, changed_at) for buscomp, changed_at, *key in rows]
    return SearchResult(job, key_columns, paginate_list(matches, page_number))


def _get_change_source(warehouse: Warehouse, table: JobTable, *, is_trail: bool) -> _ChangeSource:
    if is_trail:
        from_item = f"(SELECT * FROM {table.current} WHERE record_id IS NOT NULL) trail"
        return _ChangeSource(from_item, "_row_id", "operation_dt", "min(buscomp_name)")
    return _ChangeSource(warehouse.names.qualify_changes_view(table.name), "_seq", "_changed_at", "NULL")


def _cast_to_text(column: str) -> str:
    return f"coalesce(CAST({quote_identifier(column)} AS text), 'NULL')"


def _build_search_text(key_columns: Sequence[str]) -> str:
    """Return an expression for the key's values in lowercase, separated by spaces."""
    return f"lower(concat_ws(' ', {', '.join(map(_cast_to_text, key_columns))}))"


def _build_word_condition(warehouse: Warehouse, table: JobTable, words: Sequence[str], order: str) -> str:
    """Return a condition on the changes view for the first current rows, and all deletes, whose key has `words`."""
    search_text = _build_search_text(get_record_key(table))
    has_words = " AND ".join(f"strpos({search_text}, lower({quote_literal(word)})) > 0" for word in words)
    # Keys are unique among current rows, so the first matches are found there without grouping all matches.
    rows = warehouse.fetch_all(
        f"SELECT _row_id FROM {table.current} WHERE {has_words} ORDER BY {order} LIMIT {MAX_MATCHES}"
    )
    row_ids = ", ".join(str(row_id) for (row_id,) in rows if row_id) or "NULL"
    return f"_row_id IN ({row_ids}) OR (_recordmode = '{RecordMode.REVERSE_IMAGE}' AND {has_words})"


def _find_record_ids(warehouse: Warehouse, table: JobTable, text: str) -> Iterator[str]:
    """Yield a trail's first record ids that start with `text`, as given or in uppercase, which most ids use.

    With bytewise order, an index can return the first ids however many match.
    """
    for prefix in {text, text.upper()}:
        for (record_id,) in warehouse.fetch_all(f"""
            SELECT DISTINCT record_id FROM {table.current} WHERE starts_with(record_id, {quote_literal(prefix)})
            ORDER BY record_id {get_mart_dialect(warehouse).bytewise_order_clause} LIMIT {MAX_MATCHES}
        """):
            yield record_id
