"""Finds the control columns: those that identify and order a record and give its mode, rather than hold its values."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from trailhouse.config.openhub import OpenHubJob
from trailhouse.core.identifiers import resolve_column_name
from trailhouse.state.delta_log import ColumnRoles
lazy from trailhouse.engines.base.source import SourceTable

_COUNTER_COLUMN = "odq_entitycntr"
_MODE_COLUMNS = ("recordmode", "0recordmode", "rocancel", "odq_changemode")
# Each of these has its name in an open hub, and then its name in ODP's queue.
_REQUEST_COLUMNS = ("ohrequid", "odq_tsn")
_PACKAGE_COLUMNS = ("datapakid", "odq_unitno")
_RECORD_COLUMNS = ("record", "odq_recordno")
SAP_COLUMNS = (*_MODE_COLUMNS, _COUNTER_COLUMN, *_REQUEST_COLUMNS, *_PACKAGE_COLUMNS, *_RECORD_COLUMNS)
# The source names of the control columns in a pull of a Trailhouse feed.
FEED_COLUMNS = ("audit_sid", "_seq", "_recordmode", "_row_id", "_change_type", "_changed_at", "_changed_by")


@dataclass(frozen=True)
class ControlColumns:
    """The control columns of one stream, by warehouse name.

    Attributes:
        is_feed: Whether the stream is a pull of a Trailhouse feed.
        is_keyed_by_row_id: Whether the key is a feed's `_row_id`, which is new in every version of a row.
        request: The column that identifies a record's request. If there is none, each file is one request.
        request_number: The request's number, under SAP's name or the feed's.
        package_number: The number of the record's data package in its request.
        record_number: The number of the record in its package. If there is none, a record is identified by its values.
        counter: ODP's entity counter, which marks before images.
        unstored: The columns that are not stored in the job's table.
    """

    roles: ColumnRoles
    is_feed: bool
    is_keyed_by_row_id: bool
    request: str | None
    request_number: str | None
    package_number: str | None
    record_number: str | None
    order_by: list[str]
    modes: list[str]
    counter: str | None
    unstored: set[str]

    @property
    def numbers_in_request(self) -> list[str]:
        """The columns that locate a record in its request."""
        return _drop_missing([self.package_number, self.record_number])

    @property
    def numbers(self) -> list[str]:
        """The columns that must hold non-negative integers, the most significant first."""
        return _drop_missing([self.request_number, self.package_number, self.record_number])

    @property
    def is_ordered_by_request(self) -> bool:
        """Whether only a custom request id, or the arrival of files, determines which of two requests is newer."""
        return not self.order_by and not self.request_number


def find_table_control_columns(job: OpenHubJob, table: SourceTable) -> ControlColumns:
    return find_control_columns(job, {name: column.source_name for name, column in table.columns.items()})


def find_control_columns(job: OpenHubJob, source_names: Mapping[str, str]) -> ControlColumns:
    """Resolve the settings of `job` against `source_names`, which maps warehouse names to source names."""

    def resolve_setting(setting: str, names: Iterable[str | None]) -> list[str]:
        return list(dict.fromkeys(resolve_column_name(name, source_names, setting) for name in names if name))

    def find_first(candidates: Iterable[str]) -> str | None:
        return next((name for name in candidates if name in source_names), None)

    roles = ColumnRoles(
        key=resolve_setting("key", job.key),
        delete_key=resolve_setting("delete_key", job.delete_key),
        key_figures=resolve_setting("key_figures", job.key_figures),
    )
    custom_request = resolve_setting("request", [job.request])
    order_by = resolve_setting("order_by", job.order_by)
    feed_columns = {
        source_name.lower(): name for name, source_name in source_names.items() if source_name.lower() in FEED_COLUMNS
    }
    is_feed = feed_columns.keys() >= {"audit_sid", "_seq", "_recordmode"}
    request_number: str | None
    record_number: str | None
    if is_feed:
        request_number = feed_columns["audit_sid"]
        package_number = None
        record_number = feed_columns["_seq"]
        default_modes = [feed_columns["_recordmode"]]
        counter = None
        unstored = set(feed_columns.values())
    else:
        request_number = find_first(_REQUEST_COLUMNS)
        package_number = find_first(_PACKAGE_COLUMNS)
        # Without any other id column, one named RECORD may just as well hold data.
        record_number = find_first(_RECORD_COLUMNS) if request_number or package_number or custom_request else None
        default_modes = [name for name in _MODE_COLUMNS if name in source_names]
        counter = find_first([_COUNTER_COLUMN])
        unstored = {*_drop_missing([request_number, package_number, record_number, counter]), *default_modes}
    modes = resolve_setting("recordmode", [job.recordmode]) or default_modes
    return ControlColumns(
        roles=roles,
        is_feed=is_feed,
        is_keyed_by_row_id=is_feed and roles.key == [feed_columns.get("_row_id")],
        request=find_first(_drop_missing([*custom_request, request_number, *order_by])),
        request_number=request_number,
        package_number=package_number,
        record_number=record_number,
        order_by=order_by,
        modes=modes,
        counter=counter,
        unstored={*unstored, *custom_request, *modes} - {*roles.lookup_columns, *roles.key_figures},
    )


def _drop_missing(names: Iterable[str | None]) -> list[str]:
    return [name for name in names if name]
