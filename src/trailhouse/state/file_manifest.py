"""The repository of the metadata table `files`, which records the files that each job has loaded."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self, override

from trailhouse.core.enums import FileStatus
from trailhouse.core.identifiers import quote_literal
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.state.store import StateStore, UndoneLoad
from trailhouse.warehouse.load import Load


@dataclass(frozen=True)
class RetryOptions:
    """What `retry` needs to parse a file's rejects as their original load did.

    Attributes:
        job_settings: The job's non-default settings at the time of the load, by their names in the project file.
        line_format: The layout of the records of a text file, or None for any other file.
        inferred_options: The options that the load inferred from the file's values.
    """

    job_settings: dict[str, Any] = field(default_factory=dict)
    line_format: dict[str, Any] | None = None
    inferred_options: dict[str, str] = field(default_factory=dict)

    def to_json(self) -> str:
        """Serialize the options. The JSON keys are part of the stored format."""
        return json.dumps(
            {
                "job_settings": self.job_settings,
                "line_format": self.line_format,
                "inferred_options": self.inferred_options,
            }
        )

    @classmethod
    def from_json(cls, text: str) -> Self:
        values = json.loads(text)
        return cls(values["job_settings"], values["line_format"], values["inferred_options"])


@dataclass
class LoadedFile:
    """An entry of the manifest: one load of one file. The signature and digests of a linked entry are empty.

    Attributes:
        signature: A summary of the file's metadata. While it is unchanged, the file need not be hashed again.
        content_digest: The digest of the file's bytes.
        settings_digest: The digest of the job's settings at the time of the load.
        first_audit_sid: The first load of `path`, which orders the file among the job's other files.
        retry_options: Set only if the load had rejects.
    """

    path: str
    signature: str
    content_digest: str
    settings_digest: str
    audit_sid: int
    first_audit_sid: int
    retry_options: RetryOptions | None = None
    status: FileStatus = FileStatus.LOADED

    def requires_reload(self, settings_digest: str) -> bool:
        """Return whether a job that now has `settings_digest` must load the file again although it is unchanged."""
        if self.status is FileStatus.UNDONE:
            return False
        return self.status is FileStatus.REREAD or self.settings_digest != settings_digest


class FileManifest:
    """A cache of one job's entries. It remains valid for as long as the job's lock is held."""

    def __init__(self, warehouse: Warehouse, job: str) -> None:
        self._warehouse = warehouse
        self._job = job
        self._entries_by_path: dict[str, list[LoadedFile]] = defaultdict(list)
        for entry in _select_entries(warehouse, "job = $1", job):
            self.cache_entry(entry)

    def list_loads(self, paths: Iterable[str]) -> list[LoadedFile]:
        """Return the entries of the file that has the aliases `paths`, oldest first."""
        entries = [entry for path in set(paths) for entry in self._entries_by_path[path]]
        return sorted(entries, key=lambda entry: entry.audit_sid)

    def get_last_read(self, paths: Iterable[str]) -> LoadedFile | None:
        """Return the entry of the last load that read the file with the aliases `paths`."""
        entries = reversed(self.list_loads(paths))
        return next((entry for entry in entries if entry.status is not FileStatus.LINKED), None)

    def save_entry(self, entry: LoadedFile) -> None:
        """Insert `entry` in the transaction of its load. Call `cache_entry` after the commit."""
        _insert_entry(self._warehouse, self._job, entry)

    def cache_entry(self, entry: LoadedFile) -> None:
        self._entries_by_path[entry.path].append(entry)

    def update_signature(self, entry: LoadedFile, signature: str) -> None:
        """Record a new `signature` for a file whose content is unchanged."""
        entry.signature = signature
        statement = f"UPDATE {self._warehouse.names.files} SET signature = $1 WHERE job = $2 AND audit_sid = $3"
        self._warehouse.execute(statement, signature, self._job, entry.audit_sid)


class FileManifestStore(StateStore):
    """The maintenance of a job's entries."""

    @override
    def undo_load(self, load: Load, undone: UndoneLoad) -> None:
        """Keep the entry of the undone load, so that the next run does not load its file again."""
        load.warehouse.execute(
            f"""
            UPDATE {load.warehouse.names.files} SET status = '{FileStatus.UNDONE}'
            WHERE job = $1 AND audit_sid = $2 AND status <> '{FileStatus.LINKED}'
            """,
            load.name,
            undone.audit_sid,
        )
        # Without a key, the next upload of the file finds the rows to replace by their load, which is now the undo.
        if load.table.metadata and not load.table.metadata.key:
            link_load_to_file(load.warehouse, load.name, undone.audit_sid, load.audit_sid)

    @override
    def reset_state(self, warehouse: Warehouse, job: str) -> None:
        warehouse.execute(f"DELETE FROM {warehouse.names.files} WHERE job = $1", job)


def _select_entries(warehouse: Warehouse, condition: str, *parameters: object) -> list[LoadedFile]:
    rows = warehouse.fetch_all(
        f"""
        SELECT path, signature, content_digest, settings_digest, audit_sid, first_audit_sid, retry_options, status
        FROM {warehouse.names.files} WHERE {condition}
        """,
        *parameters,
    )
    entries = []
    for path, signature, content_digest, settings_digest, audit_sid, first_audit_sid, options_json, status in rows:
        options = RetryOptions.from_json(options_json) if options_json else None
        entries.append(
            LoadedFile(
                path,
                signature,
                content_digest,
                settings_digest,
                audit_sid,
                first_audit_sid,
                options,
                FileStatus(status),
            )
        )
    return entries


def _insert_entry(warehouse: Warehouse, job: str, entry: LoadedFile) -> None:
    row = {
        "job": job,
        "path": entry.path,
        "signature": entry.signature,
        "content_digest": entry.content_digest,
        "settings_digest": entry.settings_digest,
        "audit_sid": entry.audit_sid,
        "first_audit_sid": entry.first_audit_sid,
        "retry_options": entry.retry_options.to_json() if entry.retry_options else None,
        "status": entry.status.value,
    }
    warehouse.insert_row(warehouse.names.files, row)


def find_entry(warehouse: Warehouse, job: str, audit_sid: int) -> LoadedFile | None:
    """Return the entry of load `audit_sid`, or None if the load has no file."""
    entries = _select_entries(warehouse, "job = $1 AND audit_sid = $2", job, audit_sid)
    return entries[0] if entries else None


def build_file_order_query(warehouse: Warehouse, job: str) -> str:
    """Return a query for the `audit_sid` of each entry of `job`, and the `first_audit_sid` of its file."""
    return f"SELECT audit_sid, first_audit_sid FROM {warehouse.names.files} WHERE job = {quote_literal(job)}"


def build_reading_loads_query(warehouse: Warehouse, job: str) -> str:
    """Return a query for the `audit_sid` of each load of `job` that read a file, as opposed to being linked to one."""
    return f"""
        SELECT audit_sid FROM {warehouse.names.files}
        WHERE job = {quote_literal(job)} AND status <> '{FileStatus.LINKED}'
    """


def list_attempted_files(warehouse: Warehouse, job: str) -> list[str]:
    """Return the files that `job` has ever loaded or failed to load, even into a table that was later dropped."""
    rows = warehouse.fetch_all(f"SELECT DISTINCT file FROM {warehouse.names.loads} WHERE job = $1", job)
    return [name for (name,) in rows if name]


def clear_signatures(warehouse: Warehouse, job: str) -> None:
    """Make the next run of `job` compare each of its files by content."""
    warehouse.execute(f"UPDATE {warehouse.names.files} SET signature = '' WHERE job = $1", job)


def schedule_reread(warehouse: Warehouse, job: str, after: int | None = None) -> int:
    """Make the next run of `job` read its files again, except the undone ones, and return the number of entries.

    With `after`, only the files of later loads that skipped duplicate records are read again.
    """
    load_condition = "true" if after is None else f"audit_sid > {after} AND rows_unchanged > 0"
    return warehouse.execute(
        f"""
        UPDATE {warehouse.names.files} SET status = '{FileStatus.REREAD}'
        WHERE job = $1 AND status IN ('{FileStatus.LOADED}', '{FileStatus.REREAD}')
          AND audit_sid IN (SELECT audit_sid FROM {warehouse.names.loads} WHERE {load_condition})
        """,
        job,
    )


def link_load_to_file(warehouse: Warehouse, job: str, audit_sid: int, later_audit_sid: int) -> list[int]:
    """Count the rows of load `later_audit_sid` as rows of the file of load `audit_sid`.

    Return a list with the id of that file's first load, or an empty list if load `audit_sid` has no file.
    """
    entry = find_entry(warehouse, job, audit_sid)
    if entry is None:
        return []
    link = LoadedFile(entry.path, "", "", "", later_audit_sid, entry.first_audit_sid, status=FileStatus.LINKED)
    _insert_entry(warehouse, job, link)
    return [entry.first_audit_sid]


def import_adopted_files(warehouse: Warehouse, job: str, table: str) -> None:
    """Link the loads that another loader made into `table` to their files, so that a new upload replaces their rows."""
    names = warehouse.names
    warehouse.execute(f"""
        INSERT INTO {names.files} (
            job, path, signature, content_digest, settings_digest, audit_sid, first_audit_sid, status
        )
        SELECT {quote_literal(job)}, file, '', '', '', audit_sid, min(audit_sid) OVER (PARTITION BY file),
               '{FileStatus.LINKED}'
        FROM {names.loads} WHERE file IS NOT NULL AND audit_sid IN (SELECT audit_sid FROM {table})
    """)
