"""The built-in subscribers to load events: standard logging, and a log file for each load."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path

from trailhouse.core.errors import TrailhouseError
from trailhouse.core.events import LoadCommitted, LoadEvent, LoadFailed, LoadStarted
from trailhouse.core.results import LoadResult
from trailhouse.jobs.context import JobContext
from trailhouse.version import __version__

logger = logging.getLogger(__name__)

_MAX_LISTED_REJECTS = 100


def log_event(event: LoadEvent) -> None:
    """Log `event` at level INFO. The error and the notes are omitted, because they may quote row values."""
    match event:
        case LoadStarted():
            logger.info("Load %s of job %s started: file=%s", event.audit_sid, event.job, event.file)
        case LoadCommitted(result):
            logger.info(
                "Load %s of job %s committed in %.3f s: %s", result.audit_sid, result.job, result.seconds, result.counts
            )
        case LoadFailed(result):
            logger.info("Load %s of job %s failed: exit_code=%d", result.audit_sid, result.job, result.exit_code)


@dataclass(frozen=True)
class LoadLogWriter:
    """A subscriber that writes `<job>_<audit_sid>.log` in `directory` for each load that has an id."""

    context: JobContext
    directory: Path

    def __call__(self, event: LoadEvent) -> None:
        if isinstance(event, LoadStarted) or not event.result.audit_sid or self.context.warehouse.is_lost:
            return
        result = event.result
        text = "".join(" ".join(line.splitlines()) + "\n" for line in self._build_lines(result))
        path = self.directory / f"{result.job}_{result.audit_sid}.log"
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8", "backslashreplace")
        except OSError as error:
            raise TrailhouseError(f"could not write the log {path}: {error.strerror}") from None

    def _build_lines(self, result: LoadResult) -> list[str]:
        fields = {
            "audit_sid": result.audit_sid,
            "job": result.job,
            "file": result.file,
            "status": result.status,
            "seconds": f"{result.seconds:.3f}",
            **asdict(result.counts),
            "version": __version__,
            "error": result.error,
        }
        lines = [f"{name}: {value}" for name, value in fields.items() if value is not None]
        lines += [f"note: {note}" for note in result.notes]
        if result.counts.rows_rejected:
            warehouse = self.context.warehouse
            query = f"""
                SELECT "position", reason FROM {warehouse.names.rejects}
                WHERE audit_sid = $1 ORDER BY "position" LIMIT {_MAX_LISTED_REJECTS}
            """
            rejects = warehouse.fetch_all(query, result.audit_sid)
            lines += [f"reject at {position}: {reason}" for position, reason in rejects]
        return lines
