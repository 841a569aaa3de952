"""Reserves a job while its run has released an embedded warehouse, whose file lock otherwise protects the job.

A reservation is a lock on a file beside the warehouse, so it ends with its process. Callers must have the warehouse
open.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

lazy from filelock import FileLock


@contextmanager
def reserve_job(warehouse_file: Path, job: str) -> Iterator[None]:
    """Reserve `job`, or raise TimeoutError if another run has. A block that closes the warehouse must reopen it."""
    lock_path = _get_lock_path(warehouse_file, job)
    with FileLock(lock_path, timeout=0):
        yield
    lock_path.unlink(missing_ok=True)


def is_job_reserved(warehouse_file: Path, job: str) -> bool:
    """Return whether another run has reserved `job`. The stale lock file of a killed run is removed."""
    if not _get_lock_path(warehouse_file, job).exists():
        return False
    try:
        with reserve_job(warehouse_file, job):
            return False
    except TimeoutError:
        return True


def _get_lock_path(warehouse_file: Path, job: str) -> Path:
    return warehouse_file.with_name(f"{warehouse_file.name}.{job}.lock")
