"""The feed's operations on DuckDB."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import override

from trailhouse.core.errors import UsageError
from trailhouse.core.identifiers import quote_literal
from trailhouse.engines.base.feed_access import FeedAccess

# A low dictionary limit saves time on columns with many distinct values.
_PARQUET_OPTIONS = "FORMAT parquet, USE_TMP_FILE false, DICTIONARY_SIZE_LIMIT 2048"


class DuckDBFeedAccess(FeedAccess):
    @override
    def pin_view(self, view: str) -> AbstractContextManager[None]:
        """Do nothing: no load can commit while this connection holds the file."""
        return nullcontext()

    @override
    def write_parquet(self, query: str, path: Path) -> int:
        return self.warehouse.execute(f"COPY ({query}) TO {quote_literal(str(path))} ({_PARQUET_OPTIONS})")

    @override
    def grant_role(self, role: str, consumer: str, jobs: Sequence[str]) -> None:
        raise UsageError(
            "DuckDB has no roles: any user who can open the file can read all of it. Serve the feed to this consumer "
            "with trailhouse serve, or use a PostgreSQL warehouse."
        )

    @override
    def revoke_role(self, consumer: str, jobs: Sequence[str]) -> None:
        """Do nothing: `grant_role` never succeeds."""
