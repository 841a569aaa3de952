"""Converts an exception into the result of a failed load."""

from trailhouse.core import arrow_sql
from trailhouse.core.errors import TrailhouseError, wrap_unexpected_error
from trailhouse.core.results import LoadResult


def build_failure_result(job: str, error: BaseException) -> LoadResult:
    """Return the result of `job` for `error`, with a message that contains no secret.

    Raise KeyboardInterrupt if `error` wraps one, because Ctrl-C must also stop the remaining jobs.
    """
    if arrow_sql.is_wrapped_interrupt(error):
        raise KeyboardInterrupt from None
    reported_error = _translate_error(error)
    return LoadResult(job, error=str(reported_error), exit_code=reported_error.exit_code)


def _translate_error(error: BaseException) -> TrailhouseError:
    if not isinstance(error, Exception):
        return TrailhouseError("The load was interrupted, and nothing was loaded. Run it again.")
    if isinstance(error, OSError) and error.strerror:
        location = f" ({error.filename})" if error.filename else ""
        return TrailhouseError(f"{error.strerror}{location}. Check the free space and permissions there and in TMPDIR.")
    if isinstance(error, TrailhouseError):
        return error
    return wrap_unexpected_error(error)
