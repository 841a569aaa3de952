"""Reconciliation of a dataset's files with the chunks that the warehouse has committed, under the job's lock."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from trailhouse.core.errors import TrailhouseError, UsageError, WarehouseError
from trailhouse.jobs.context import JobContext
from trailhouse.jobs.siebel.dataset.store import DatasetStore
from trailhouse.warehouse import datasets
from trailhouse.warehouse.datasets import Chunk
from trailhouse.warehouse.jobs import read_stored_job

# Real scopes are not negative, so this one differs from that of every filter.
_UNKNOWN_FILTER_SCOPE = -1


@contextmanager
def open_dataset(context: JobContext, store: DatasetStore) -> Iterator[None]:
    """Complete the work of an interrupted run. On exit, delete the work files that no committed chunk references."""
    warehouse = context.warehouse
    table, _ = read_stored_job(warehouse, context.name)
    if table.metadata:
        raise UsageError(
            f"{context.name} has loaded its rows into the warehouse, so it cannot continue in an output. Remove "
            "output, or give the job a new name."
        )
    initial_chunks = datasets.list_chunks(warehouse, context.name)
    with store.translate_errors():
        _verify_files(context, store, initial_chunks)
        store.filesystem.create_dir(store.work_directory)
        publish_committed_files(context, store)
        store.delete_unreferenced_files(_list_work_files(initial_chunks))
    try:
        yield
    finally:
        # A commit that reported an error may have succeeded, so the chunks are read from the warehouse again.
        with suppress(TrailhouseError, OSError):
            chunks = initial_chunks if warehouse.is_dry_run else datasets.list_chunks(warehouse, context.name)
            store.delete_unreferenced_files(_list_work_files(chunks))


def publish_committed_files(context: JobContext, store: DatasetStore) -> None:
    """Move the staged files of committed loads into the dataset."""
    chunks = datasets.list_chunks(context.warehouse, context.name)
    moves = {chunk.staged_file: chunk.data_file for chunk in chunks if chunk.staged_file and chunk.data_file}
    if not moves:
        return
    advice = "The load has committed, and the next run moves its files into the output. Check the permissions there."
    with store.translate_errors(advice):
        # An interrupted run may have moved some of the files.
        work_files = store.list_files(store.work_directory)
        store.publish_files({staged: data_file for staged, data_file in moves.items() if staged in work_files})
    datasets.mark_published(context.warehouse, context.name)


def _list_work_files(chunks: Sequence[Chunk]) -> set[str]:
    return {name for chunk in chunks for name in (chunk.index_file, chunk.staged_file) if name}


def _verify_files(context: JobContext, store: DatasetStore, chunks: Sequence[Chunk]) -> None:
    """Raise WarehouseError for unknown files, which could duplicate rows, and for missing ones, unless on a resync."""
    output_files = store.list_files(store.output_directory)
    work_files = store.list_files(store.work_directory)
    unknown_files = output_files - {chunk.data_file for chunk in chunks}
    if unknown_files:
        raise WarehouseError(
            f"Output {store.output_directory} contains files that this warehouse has not loaded for {context.name}, "
            f"such as {min(unknown_files)}. Move them elsewhere, or set output to an empty directory."
        )

    def is_complete(chunk: Chunk) -> bool:
        has_rows = chunk.data_file is None or chunk.data_file in output_files or chunk.staged_file in work_files
        return has_rows and chunk.index_file in work_files

    lost_chunks = [chunk for chunk in chunks if not is_complete(chunk)]
    if not lost_chunks:
        return
    unindexed_files = [chunk.data_file for chunk in lost_chunks if chunk.data_file in output_files]
    if unindexed_files:
        raise WarehouseError(
            f"{store.work_directory} has lost the ids of files in the output, such as {unindexed_files[0]}. Restore "
            "that directory, or remove those files and use run --resync to load their records again."
        )
    if not context.resync:
        chunk = lost_chunks[0]
        raise WarehouseError(
            f"Output {store.output_directory} has lost files of load {chunk.audit_sid}, such as "
            f"{chunk.data_file or chunk.index_file}. Restore them, or use run --resync to load those of their records "
            "that the source still has."
        )
    _delete_lost_chunks(context, lost_chunks, [chunk for chunk in chunks if is_complete(chunk)])


def _delete_lost_chunks(context: JobContext, lost_chunks: Sequence[Chunk], remaining_chunks: Sequence[Chunk]) -> None:
    warehouse = context.warehouse
    # The cursor is reset in the same transaction. Otherwise, a crash before the next commit would lose the records.
    state = (datasets.get_dataset_state(warehouse, context.name) or {}) | {"settings": None}
    # A record whose fields were loaded under several filters may be incomplete in the remaining files.
    lost_scopes = {chunk.filter_scope for chunk in lost_chunks if chunk.data_file and chunk.filter_scope is not None}
    incomplete_chunks = [
        replace(chunk, filter_scope=_UNKNOWN_FILTER_SCOPE)
        for chunk in remaining_chunks
        if lost_scopes - {chunk.filter_scope}
    ]
    with warehouse.transaction():
        datasets.delete_chunks(warehouse, context.name, lost_chunks)
        datasets.save_dataset_state(warehouse, context.name, state, incomplete_chunks)
