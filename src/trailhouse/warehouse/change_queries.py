"""The queries with which `VersionWriter` computes changes before it writes them.

A query for changes has a row for each change, with these columns:

- `_seq`: the number under which the change closes a version. The version that it opens gets `_seq + 1` as its
  `_row_id`, so that a before image directly precedes its after image.
- `_replaces`: the `_row_id` of the version that it closes, or NULL for an insert.
- `_closed_as`, `_closed_at`, `_closed_by`: the record mode, time and user that the closed version gets.

Queries for merges also have the key columns, and `_staged_id`, the `_row_id` of the staged row. In every query, `s` is
a staged row and `t` a current row.
"""

from collections.abc import Collection
from dataclasses import dataclass

from trailhouse.core.enums import RecordMode
from trailhouse.core.identifiers import quote_identifier, quote_identifiers
from trailhouse.warehouse.table import JobTable
from trailhouse.warehouse.table_metadata import TableMetadata

DELETED_COLUMN = "_deleted"
UPDATE_MODE = f"'{RecordMode.BEFORE_IMAGE}'"
DELETE_MODE = f"'{RecordMode.REVERSE_IMAGE}'"
NO_AUTHOR = "CAST(NULL AS timestamp) AS _closed_at, CAST(NULL AS text) AS _closed_by"
JOINED_AUTHOR = "a._changed_at AS _closed_at, a._changed_by AS _closed_by"


@dataclass(frozen=True)
class ChangeQueryBuilder:
    """Builds queries for `table`. Its columns that are not in `staged_columns` are NULL in staged rows."""

    table: JobTable
    metadata: TableMetadata
    staged_columns: Collection[str]

    def build_merge(
        self, staged_rows: str, current_rows: str, key_match: str, replaceable: str, author_join: str
    ) -> str:
        """Return the changes for `staged_rows` that have unique keys. `author_join` may join the authors as `a`."""
        return f"""
            SELECT {quote_identifiers(self.metadata.key, "s.")}, s._row_id AS _staged_id, t._row_id AS _replaces,
                   {self._build_pair_number("s._row_id")} AS _seq, {UPDATE_MODE} AS _closed_as,
                   {JOINED_AUTHOR if author_join else self._build_staged_author()}
            FROM ({staged_rows}) s LEFT JOIN {current_rows} t ON {key_match} {author_join}
            WHERE t._row_id IS NULL OR (({replaceable}) AND ({self._build_difference("t")}))
        """

    def build_change_log_merge(self, staged_rows: str, key_match: str) -> str:
        """Return the changes for `staged_rows` that may repeat a key, and may be deletes.

        A staged row is a change if it differs from the previous staged row `p` of its key, or, if there is none, from
        the current row. A row that is no change leaves the same state as if it had been applied, so the comparison
        need not skip it.
        """
        key = quote_identifiers(self.metadata.key)
        return f"""
            WITH ordered AS (
                SELECT *, lag(_row_id) OVER (PARTITION BY {key} ORDER BY _row_id) AS _previous_id FROM ({staged_rows}) s
            ),
            effective AS (
                SELECT {quote_identifiers(self.metadata.key, "s.")}, s._row_id AS _staged_id, s.{DELETED_COLUMN},
                       t._row_id AS _current_id, {self._build_pair_number("s._row_id")} AS _seq,
                       {self._build_staged_author()}
                FROM ordered s
                LEFT JOIN ({staged_rows}) p ON p._row_id = s._previous_id
                LEFT JOIN {self.table.current} t ON {key_match}
                WHERE CASE
                    WHEN p._row_id IS NULL AND s.{DELETED_COLUMN} THEN t._row_id IS NOT NULL
                    WHEN p._row_id IS NULL THEN t._row_id IS NULL OR {self._build_difference("t")}
                    WHEN p.{DELETED_COLUMN} OR s.{DELETED_COLUMN} THEN p.{DELETED_COLUMN} <> s.{DELETED_COLUMN}
                    ELSE {self._build_difference("p")}
                END
            )
            SELECT {key}, _staged_id, _seq, _closed_at, _closed_by,
                   CASE WHEN {DELETED_COLUMN} THEN {DELETE_MODE} ELSE {UPDATE_MODE} END AS _closed_as,
                   CASE
                       WHEN lag(_seq) OVER same_key IS NULL THEN _current_id
                       WHEN NOT lag({DELETED_COLUMN}) OVER same_key THEN lag(_seq) OVER same_key + 1
                   END AS _replaces
            FROM effective
            WINDOW same_key AS (PARTITION BY {key} ORDER BY _seq)
        """

    def build_deletes(self, current_rows: str, condition: str, author_join: str) -> str:
        """Return the changes that delete the rows that meet `condition`. Each takes one number, not two."""
        columns = quote_identifiers([*self.metadata.key, "_row_id"], "t.")
        return f"""
            SELECT {columns} AS _replaces, {DELETE_MODE} AS _closed_as, {JOINED_AUTHOR if author_join else NO_AUTHOR},
                   {self.metadata.next_sequence_number - 1} + row_number() OVER (ORDER BY t._row_id) AS _seq
            FROM {current_rows} t {author_join} WHERE {condition}
        """

    def build_restores(self, row_id_pairs: str) -> str:
        """Return the changes that restore past versions. See `VersionWriter.restore_rows` for `row_id_pairs`."""
        return f"""
            SELECT past_row_id, current_row_id AS _replaces, {UPDATE_MODE} AS _closed_as, {NO_AUTHOR},
                   {self._build_pair_number("past_row_id")} AS _seq,
                   {self._build_pair_number("past_row_id")} + 1 AS new_row_id
            FROM ({row_id_pairs}) pairs (past_row_id, current_row_id)
        """

    def build_equal_row_pairs(self, staged_table: str, current_condition: str) -> str:
        """Return a query that pairs the n-th staged copy of each row with its n-th current copy."""
        table = self.table
        columns = quote_identifiers(table.public_columns)
        current_values = ", ".join(
            f"{table.build_comparable_value(name, quote_identifier(name))} AS {quote_identifier(name)}"
            for name in table.public_columns
        )
        staged_values = ", ".join(
            table.build_comparable_value(name, self._build_value("s", name)) for name in table.public_columns
        )
        return f"""
            SELECT max(_staged_id) AS staged_row_id, max(_current_id) AS current_row_id
            FROM (
                SELECT *, row_number() OVER (
                    PARTITION BY {columns}, _staged_id IS NULL ORDER BY _staged_id, _current_id
                ) AS _copy_number
                FROM (
                    SELECT {current_values}, CAST(NULL AS bigint) AS _staged_id, _row_id AS _current_id
                    FROM {table.current} t WHERE {current_condition}
                    UNION ALL
                    SELECT {staged_values}, s._row_id, NULL FROM {staged_table} s
                ) both_sides
            ) copies
            GROUP BY {columns}, _copy_number
        """

    def _build_pair_number(self, order: str) -> str:
        return f"{self.metadata.next_sequence_number - 2} + 2 * row_number() OVER (ORDER BY {order})"

    def _build_value(self, alias: str, column: str | None) -> str:
        """Return the value of `column` in row `alias`, which is a staged row unless it is `t`."""
        if column is not None and (alias == "t" or column in self.staged_columns):
            return f"{alias}.{quote_identifier(column)}"
        return "NULL"

    def _build_difference(self, alias: str) -> str:
        """Return a condition that row `alias` differs from the staged row `s`."""
        conditions = [
            self.table.build_differs_condition(name, self._build_value(alias, name), self._build_value("s", name))
            for name in self.table.public_columns
            if name not in self.metadata.key
        ]
        return " OR ".join(conditions) or "false"

    def _build_staged_author(self) -> str:
        changed_at = self._build_value("s", self.metadata.changed_at_column)
        changed_by = self._build_value("s", self.metadata.changed_by_column)
        return f"CAST({changed_at} AS timestamp) AS _closed_at, CAST({changed_by} AS text) AS _closed_by"
