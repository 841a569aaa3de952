"""Opens a file of deltas: an SAP export, which may have no header, or a pull of a Trailhouse feed in any format."""

from collections.abc import Collection
from contextlib import ExitStack, suppress

from trailhouse.config.openhub import OpenHubJob
from trailhouse.conversion.record_stream import RecordStream
from trailhouse.core.errors import SourceError
from trailhouse.core.identifiers import normalize_column_names
from trailhouse.files.formats.header import EmptyFileError
from trailhouse.files.reader import read_file
from trailhouse.files.source_file import SourceFile
from trailhouse.jobs.openhub.control_columns import FEED_COLUMNS, SAP_COLUMNS


def read_delta_file(
    job: OpenHubJob, file: SourceFile, stored_columns: Collection[str], stack: ExitStack
) -> RecordStream | None:
    """Open `file` on `stack`. Return None if it has neither records nor a header, as an empty request may produce.

    Unless `header` is set, a file has no header if `columns` includes the key and its first row names none of them.
    """
    declared_columns = normalize_column_names(job.columns)
    key = normalize_column_names(job.key)
    known_columns = [*stored_columns, *declared_columns, *key, *SAP_COLUMNS, *normalize_column_names(FEED_COLUMNS)]
    if job.header is None and set(key) <= set(declared_columns):
        with suppress(SourceError), ExitStack() as attempt:
            stream = attempt.enter_context(read_file(file, job, known_columns))
            if not stream.types.keys().isdisjoint(declared_columns):
                stack.push(attempt.pop_all())
                return stream
        job = job.model_copy(update={"header": 0})
    try:
        stream = stack.enter_context(read_file(file, job, known_columns))
    except EmptyFileError:
        if job.header:
            raise
        return None
    is_named_by_columns = job.header == 0 and job.columns
    if is_named_by_columns and stream.types.keys().isdisjoint(normalize_column_names(job.columns, known_columns)):
        raise SourceError(
            f"{file.name} has {len(stream.types)} columns and no header, but columns names {len(job.columns)}. List "
            "all of them in columns, in the file's order."
        )
    return stream
