"""Decides how requests are ordered, and keeps the delta log consistent with that."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from trailhouse.jobs.openhub import sort_keys
from trailhouse.jobs.openhub.control_columns import ControlColumns
from trailhouse.jobs.openhub.state import OpenHubState, Ordering, RequestOrder
from trailhouse.state.delta_log import DeltaLog
from trailhouse.warehouse.load import Load

_ARRIVAL_INDEX_DIGITS = 9


@dataclass(frozen=True)
class RequestPrefixes:
    """The prefixes that put the sort keys of records into the order of their requests.

    Attributes:
        by_request: The prefix for each request id. It is empty if the sort keys need no prefix.
        first_new_arrival: If requests are ordered by arrival, the lowest prefix that a new request can have.
    """

    by_request: dict[str, str] = field(default_factory=dict)
    first_new_arrival: str | None = None


def order_requests(load: Load[OpenHubState], controls: ControlColumns, request_ids: Sequence[str]) -> RequestPrefixes:
    """Record the ordering of `load` in its state. `request_ids` are in the order in which they were read."""
    if not controls.is_ordered_by_request:
        _set_ordering(load, controls, None)
        return RequestPrefixes()
    if not request_ids:
        return RequestPrefixes()

    numbers = sort_keys.normalize_integers(pa.array(request_ids))
    if controls.request and not numbers.null_count and load.state.request_order != RequestOrder.ARRIVAL:
        _set_ordering(load, controls, RequestOrder.NUMBER)
        return RequestPrefixes(dict(zip(request_ids, sort_keys.encode_integers(numbers).to_pylist(), strict=True)))

    _set_ordering(load, controls, RequestOrder.ARRIVAL)
    arrival_indexes, first_new_index = DeltaLog(load.warehouse, load.name).assign_arrival_indexes(request_ids)
    prefixes = dict(zip(request_ids, map(_encode_arrival_index, arrival_indexes), strict=True))
    return RequestPrefixes(prefixes, _encode_arrival_index(first_new_index))


def _set_ordering(load: Load[OpenHubState], controls: ControlColumns, request_order: RequestOrder | None) -> None:
    """Sort keys of different orderings are not comparable, so after a change all applied records count as older."""
    ordering = Ordering(request_order=request_order, columns=[*controls.order_by, *controls.numbers])
    if load.state.ordering != ordering:
        DeltaLog(load.warehouse, load.name).clear()
        load.state.ordering = ordering
        load.state.max_sort_key = ""


def _encode_arrival_index(arrival_index: int) -> str:
    return f"{arrival_index:0{_ARRIVAL_INDEX_DIGITS}}"
