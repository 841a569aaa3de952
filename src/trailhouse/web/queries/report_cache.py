"""The reports of the Pipeline pages, and their cache."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, cast

from trailhouse.core.rows import Rows
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.siebel.marts.report_parameters import ReportParameters
from trailhouse.siebel.marts.reports.context import ReportContext, list_trail_jobs
from trailhouse.siebel.marts.reports.trail_profile import profile_trail
from trailhouse.web.queries.common import get_data_version

_CACHE_SIZE = 8
# A label table can change without a load, so entries also expire by age.
_TTL_SECONDS = 120

type ReportFunction = Callable[..., Rows]


@dataclass(frozen=True)
class ReportResult:
    """A report's `rows`, and the selected value and the choices of each filter. `field_choices` are (name, label)."""

    job: str
    job_choices: list[str]
    buscomp: str | None
    buscomp_choices: list[str]
    field: str
    field_choices: list[tuple[str, str]]
    notes: list[str]
    rows: Rows


class _CacheEntry(NamedTuple):
    created_at: float
    data_version: int
    value: object


class ReportCache:
    """An LRU cache of reports and trail profiles, which every load invalidates.

    Both scan the entire trail, and a user who opens another page or report needs them again.
    """

    def __init__(self) -> None:
        self._entries: dict[Hashable, _CacheEntry] = {}
        self._lock = threading.Lock()

    def get_report(
        self, warehouse: Warehouse, parameters: ReportParameters, report: ReportFunction, *arguments: Hashable
    ) -> ReportResult | None:
        """Return the result of `report(context, *arguments)`, or None if no trail has a field change."""
        return self._call_cached(self._run_report, warehouse, parameters, report, *arguments)

    def _run_report(
        self, warehouse: Warehouse, parameters: ReportParameters, report: ReportFunction, *arguments: Hashable
    ) -> ReportResult | None:
        jobs = [job for job in list_trail_jobs(warehouse) if _has_field_changes(warehouse, job)]
        if not jobs:
            return None
        context = ReportContext(
            warehouse,
            replace(parameters, job=parameters.job or jobs[0]),
            allow_fallback=True,
            get_profile=partial(self._call_cached, profile_trail),
        )
        rows = report(context, *arguments)
        return ReportResult(
            job=context.job,
            job_choices=jobs,
            buscomp=context.buscomp,
            buscomp_choices=context.buscomps,
            field=context.field.qualified_name,
            field_choices=[
                (field.qualified_name, field.qualified_name if field.table else field.label) for field in context.fields
            ],
            # The context's first note only repeats the filters.
            notes=_list_fallback_notes(context) + context.notes[1:],
            rows=rows,
        )

    def _call_cached[T](self, function: Callable[..., T], warehouse: Warehouse, *arguments: Hashable) -> T:
        """Return `function(warehouse, *arguments)`, from the cache if possible."""
        key = (function, arguments)
        now = time.monotonic()
        data_version = get_data_version(warehouse)
        with self._lock:
            self._evict_entries(now, data_version)
            if key in self._entries:
                entry = self._entries.pop(key)
                self._entries[key] = entry  # The most recently used entry is last.
                return cast(T, entry.value)
        value = function(warehouse, *arguments)
        # A star schema is created after its first load commits, so None can become stale within one data version.
        if value is not None:
            with self._lock:
                self._entries[key] = _CacheEntry(now, data_version, value)
        return value

    def _evict_entries(self, now: float, data_version: int) -> None:
        valid_items = [
            (key, entry)
            for key, entry in self._entries.items()
            if entry.created_at > now - _TTL_SECONDS and entry.data_version == data_version
        ]
        self._entries = dict(valid_items[-_CACHE_SIZE:])


def _has_field_changes(warehouse: Warehouse, job: str) -> bool:
    query = f"SELECT 1 FROM {warehouse.names.qualify_public(job)} WHERE field_name IS NOT NULL LIMIT 1"
    return bool(warehouse.fetch_all(query))


def _list_fallback_notes(context: ReportContext) -> list[str]:
    """Return a note for each requested field or business component that the trail lacks, naming its replacement."""
    selections = [
        (context.parameters.field, [context.field.label, context.field.qualified_name]),
        (context.parameters.buscomp, [context.buscomp or ""]),
    ]
    return [
        f"There is no change of {requested} here, so this shows {selected_names[0] or context.job}."
        for requested, selected_names in selections
        if requested and requested.casefold() not in map(str.casefold, selected_names)
    ]
