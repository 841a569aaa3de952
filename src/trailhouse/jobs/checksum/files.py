"""A `checksum` job with `files`, each of which is a full extract of the table."""

from typing import override

from trailhouse.config.tables import ChecksumJob
from trailhouse.core.errors import SourceError
from trailhouse.files.discovery import InputFile, build_natural_sort_key
from trailhouse.files.reader import read_file
from trailhouse.files.source_file import SourceFile
from trailhouse.jobs.checksum.state import ChecksumState
from trailhouse.jobs.context import JobContext
from trailhouse.jobs.inbox import scanner
from trailhouse.jobs.tables.compare import Comparison, SourceSubset
from trailhouse.jobs.tables.table_reader import ColumnSelection, select_columns
from trailhouse.jobs.tables.verify import TableVerifyTask
from trailhouse.jobs.task import FileInput, LoadTask
from trailhouse.state.row_hash_index import RowHashIndex
from trailhouse.warehouse.jobs import read_stored_job
from trailhouse.warehouse.load import Load


class ExtractFileTask(LoadTask):
    """Makes the job's table equal to a file, unless it already holds a later one."""

    def __init__(self, context: JobContext, job: ChecksumJob, file_input: FileInput) -> None:
        self._context = context
        self._job = job
        self._file_input = file_input

    @override
    def apply_changes(self, load: Load[ChecksumState], stream: None) -> None:
        file = self._file_input.file
        is_repeated_file = self._file_input.repeated_load_id is not None
        if _is_outdated(file, load.state, was_loaded=is_repeated_file):
            load.notes.append(f"skipped {file.name}, because the table already holds the later {load.state.file_name}")
        else:
            _compare_file(self._context, self._job, load, file, is_repeated_file=is_repeated_file)


def create_file_verify_task(context: JobContext, job: ChecksumJob) -> TableVerifyTask:
    _, stored_state = read_stored_job(context.warehouse, context.name)
    file = _find_newest_file(context, job, ChecksumState.model_validate(stored_state))

    def compare_with_file(load: Load[ChecksumState]) -> Comparison:
        comparison = _compare_file(context, job, load, file)
        file.check_unchanged()
        return comparison

    return TableVerifyTask(compare_with_file, file.name)


def _compare_file(
    context: JobContext,
    job: ChecksumJob,
    load: Load[ChecksumState],
    file: SourceFile,
    *,
    is_repeated_file: bool = False,
) -> Comparison:
    table = load.table
    stored_key = table.metadata.key if table.metadata else []
    with read_file(file, job, table.public_columns) as stream:
        load.notes += stream.notes
        selection = ColumnSelection.from_job(job, stream.source_names, stored_key, table.public_columns)
        index = RowHashIndex(load.warehouse, table, selection.key)
        comparison = Comparison(load, job, selection, index, context, is_repeated_file=is_repeated_file)
        comparison.apply_subset(SourceSubset(select_columns(stream, selection.needed)))
    load.state = ChecksumState(file_name=file.name, file_modified_ns=file.path.stat().st_mtime_ns)
    return comparison


def _find_newest_file(context: JobContext, job: ChecksumJob, state: ChecksumState) -> SourceFile:
    """Return the last file that has arrived since the loaded one, or else the loaded one."""
    paths = scanner.find_ready_files(job, context.project_directory, context.is_warehouse_file)
    input_files = [InputFile.from_project_path(path, context.project_directory) for path in paths]
    files = [SourceFile(input_file.path, input_file.name) for input_file in input_files]
    loaded_files = [file for file in files if file.name == state.file_name]
    later_files = [file for file in files if file.name != state.file_name and not _is_outdated(file, state)]
    candidates = later_files or loaded_files
    if not candidates:
        raise SourceError(
            f"{state.file_name or 'The last file'}, which {context.name} was loaded from, no longer exists. "
            "Restore it, or wait for the next file."
        )
    return candidates[-1]


def _is_outdated(file: SourceFile, state: ChecksumState, *, was_loaded: bool = False) -> bool:
    """Return whether `file` would revert the table. An old file comes up again after a failure or a new setting."""
    if state.file_name is None or state.file_modified_ns is None or state.file_name == file.name:
        return False
    if was_loaded:
        return True
    has_earlier_name = build_natural_sort_key(file.name) < build_natural_sort_key(state.file_name)
    return has_earlier_name and file.path.stat().st_mtime_ns <= state.file_modified_ns
