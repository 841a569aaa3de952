"""The result of `trailhouse verify`."""

from dataclasses import dataclass

from trailhouse.core.results import JobVerification, combine_exit_codes
lazy from trailhouse.core.rows import Rows


@dataclass(frozen=True)
class Verification:
    """The result for each job. `differences` has the job, difference type, key and columns of each differing row."""

    verdicts: tuple[JobVerification, ...]
    differences: Rows

    @property
    def equal(self) -> bool:
        """Whether every table equals its source, after any repair."""
        return self.exit_code == 0

    @property
    def exit_code(self) -> int:
        return combine_exit_codes(result.exit_code for result in self.verdicts)
