"""The stored state of a `checksum` job."""

from trailhouse.jobs.tables.state import TableJobState


class ChecksumState(TableJobState):
    """A job with `files` stores only the name and the modification time of the file that its table equals."""

    file_name: str | None = None
    file_modified_ns: int | None = None
