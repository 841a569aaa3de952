"""The rejects of one load: grouped by cause, listed, and escaped for a spreadsheet."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from trailhouse.core.identifiers import quote_literal
from trailhouse.core.rows import Rows
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.web.queries.error_highlight import ErrorHighlight, highlight_log_offset, highlight_rejected_value
from trailhouse.web.queries.pagination import Page, Pagination, Row

MAX_GROUPS = 30
_REJECTS_PER_PAGE = 20

# A cause is a reason without the parts that are specific to one record: its id, its offset and the quoted value.
_CAUSE_SQL = r"""regexp_replace(
    regexp_replace(reason, '^(ROW_ID [^:]*: )?(at offset [0-9]+, )?', ''),
    '^(column [^:]*: )(''([^''\\]|\\.)*''|"([^"\\]|\\.)*")', '\1a value'
)"""
# A spreadsheet may split a line at a separator other than the comma, so a cell can start after any of them.
_FORMULA_PATTERN = r'((?:^|[;\t\r\n])[\s"]*)([-=+@＝＋－＠])'


@dataclass(frozen=True)
class Reject:
    """A rejected record. `resolved_sid` is the load that later loaded it, and `highlight` is None without raw text."""

    position: int | None
    reason: str
    resolved_sid: int | None
    highlight: ErrorHighlight | None


@dataclass(frozen=True)
class LoadRejects:
    """The most common `groups`, each with `cause`, `reject_count` and `resolved_count`, and a `page` of rejects."""

    groups: list[Row]
    page: Page[Reject]


def get_load_rejects(
    warehouse: Warehouse, load: Row, cause: str | None = None, page_number: int = 1
) -> LoadRejects | None:
    """Return the rejects of `load`, or None if it has none. `cause` filters the page, but not the groups."""
    source = f"{warehouse.names.rejects} WHERE audit_sid = {int(load['audit_sid'])}"
    groups = warehouse.stream_query(f"""
        SELECT cause, CAST(sum(reject_count) AS bigint) AS reject_count,
               CAST(sum(resolved_count) AS bigint) AS resolved_count
        FROM (
            SELECT {_CAUSE_SQL} AS cause, count(*) AS reject_count, count(mended_sid) AS resolved_count
            FROM {source} GROUP BY reason
        ) reasons GROUP BY cause ORDER BY 2 DESC, cause COLLATE "C"
    """).to_arrow()
    if not groups:
        return None
    selected_groups = groups
    if cause is not None:
        selected_groups = groups.filter(pc.equal(groups["cause"], cause))
        source += f" AND {_CAUSE_SQL} = {quote_literal(cause)}"
    reject_count = pc.sum(selected_groups["reject_count"]).as_py() or 0
    pagination = Pagination(page_number, reject_count, _REJECTS_PER_PAGE)
    rows = warehouse.stream_query(f"""
        SELECT "position", reason, raw, fault_offset, mended_sid FROM {source}
        ORDER BY "position", reason {pagination.limit_clause}
    """)
    rejects = [Reject(row["position"], row["reason"], row["mended_sid"], _highlight_error(row)) for row in rows]
    return LoadRejects(groups[:MAX_GROUPS].to_pylist(), Page(rejects, pagination))


def escape_formulas(rejects: Rows) -> Rows:
    """Insert an apostrophe wherever a formula could start, since CSV cannot mark a cell as text.

    If that alters the column `raw`, it is renamed `raw_escaped`, so that a retry cannot load the apostrophe as data.
    """
    schema = rejects.schema
    if any(pc.any(pc.match_substring_regex(batch["raw"], _FORMULA_PATTERN)).as_py() for batch in rejects.batches()):
        schema = pa.schema(field.with_name("raw_escaped") if field.name == "raw" else field for field in schema)
    batches = (pa.record_batch(list(map(_escape_column, batch.columns)), schema=schema) for batch in rejects.batches())
    return Rows(schema, batches)


def _escape_column(column: pa.Array) -> pa.Array:
    if not pa.types.is_string(column.type):
        return column
    return pc.replace_substring_regex(column, _FORMULA_PATTERN, r"\1'\2")


def _highlight_error(reject: Row) -> ErrorHighlight | None:
    if reject["raw"] is None:
        return None
    if reject["fault_offset"] is None:
        return highlight_rejected_value(reject["raw"], reject["reason"])
    return highlight_log_offset(reject["raw"], reject["fault_offset"])
