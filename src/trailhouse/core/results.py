"""The results of loads and runs."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

EXIT_FAILURE = 1
EXIT_USAGE = 2
EXIT_REJECTS = 3
_EXIT_CODES_BY_SEVERITY = (EXIT_USAGE, EXIT_FAILURE, EXIT_REJECTS)


@dataclass
class Counts:
    """The counts of a load.

    The `rows_` fields count source records: `rows_read` is the sum of the other four. `inserted`, `updated` and
    `deleted` count rows of the job's table.
    """

    rows_read: int = 0
    rows_loaded: int = 0
    rows_unchanged: int = 0
    rows_filtered: int = 0
    rows_rejected: int = 0
    inserted: int = 0
    updated: int = 0
    deleted: int = 0

    def __add__(self, other: Counts) -> Counts:
        return Counts(**{name: count + getattr(other, name) for name, count in vars(self).items()})


@dataclass(frozen=True)
class LoadResult:
    """The result of one load. `audit_sid` is None if the load failed before it had an id."""

    job: str
    audit_sid: int | None = None
    file: str | None = None
    seconds: float = 0.0
    counts: Counts = field(default_factory=Counts)
    notes: tuple[str, ...] = ()
    error: str | None = None
    exit_code: int = 0

    @property
    def status(self) -> Literal["loaded", "failed"]:
        return "failed" if self.error else "loaded"


@dataclass(frozen=True)
class Run:
    """The `loads` of the `jobs` that ran. A job with no new file has no load."""

    jobs: tuple[str, ...]
    loads: tuple[LoadResult, ...]

    @property
    def counts(self) -> Counts:
        return sum((load.counts for load in self.loads), Counts())

    @property
    def exit_code(self) -> int:
        return combine_exit_codes(load.exit_code for load in self.loads)

    def for_job(self, job: str) -> Run:
        """Return the part of this run that belongs to `job`."""
        return Run((job,), tuple(load for load in self.loads if load.job == job))


@dataclass(frozen=True)
class JobVerification:
    """The result of comparing a job's table with the `rows` of its source.

    `rejected` counts the `differences` that are source rows which the table cannot store. `repair` is the load that
    fixed the other differences.
    """

    job: str
    rows: int = 0
    differences: int = 0
    rejected: int = 0
    repair: LoadResult | None = None
    failure: LoadResult | None = None

    @property
    def error(self) -> str | None:
        return self.failure.error if self.failure else None

    @property
    def exit_code(self) -> int:
        if self.failure:
            return self.failure.exit_code
        if self.repair:
            return EXIT_REJECTS if self.rejected else 0
        return EXIT_FAILURE if self.differences else 0


def combine_exit_codes(exit_codes: Iterable[int]) -> int:
    """Return the most severe of `exit_codes`, or 0."""
    distinct_codes = set(exit_codes)
    return next((code for code in _EXIT_CODES_BY_SEVERITY if code in distinct_codes), 0)
