"""The chart specifications that static/charts.js draws. Pages also show each chart's data as a table."""

import graphlib
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from trailhouse.web.console.formatting import format_text
from trailhouse.web.queries.pagination import Row
from trailhouse.web.queries.record_history import NumericSeries

MAX_BARS = 15
MAX_FLOWS = 24
_MAX_LABEL_LENGTH = 28

type ChartSpec = dict[str, object]


class SeriesStyle(NamedTuple):
    """The legend `label` of a data series, and the name of its `color` in console.css."""

    label: str
    color: str


def build_bar_chart(
    rows: Sequence[Row],
    label_column: str,
    styles_by_column: Mapping[str, SeriesStyle],
    get_link: Callable[[Row], str],
    *,
    horizontal: bool = False,
    stacked: bool = False,
) -> ChartSpec:
    """Return a chart with a series for each column in `styles_by_column`. A row's bars link to `get_link(row)`."""
    return {
        "kind": "bar",
        "horizontal": horizontal,
        "stacked": stacked,
        "labels": [_format_label(row[label_column]) for row in rows],
        "links": [get_link(row) for row in rows],
        "series": [
            {"label": style.label, "color": style.color, "values": [float(row[column] or 0) for row in rows]}
            for column, style in styles_by_column.items()
        ],
    }


def build_sankey_chart(rows: Sequence[Row], get_link: Callable[[Row], str]) -> ChartSpec:
    """Return a chart of the transitions from `stage` to `next_stage`, from left to right.

    If the transitions contain a cycle, sources and targets are separate nodes, in two columns.
    """
    target_prefix = "target" if _has_cycle(rows) else "stage"
    flows = []
    labels = {}
    for row in rows:
        source_node = f"stage {row['stage']}"
        target_node = f"{target_prefix} {row['next_stage']}"
        flows.append({"from": source_node, "to": target_node, "flow": row["moves"], "link": get_link(row)})
        labels[source_node] = _format_label(row["stage"])
        labels[target_node] = _format_label(row["next_stage"])
    return {"kind": "sankey", "flows": flows, "labels": labels}


def build_step_charts(all_series: Sequence[NumericSeries], as_of: datetime | None) -> list[ChartSpec]:
    """Return a chart for each series, all with the same time range and with a marker at `as_of`."""
    times = [_to_epoch_milliseconds(time) for series in all_series for time, _ in series.points]
    return [
        {
            "kind": "step",
            "points": [
                {"x": _to_epoch_milliseconds(time), "y": None if text is None else float(text), "text": text}
                for time, text in series.points
            ],
            "startTime": min(times),
            "endTime": max(times),
            "markerTime": None if as_of is None else _to_epoch_milliseconds(as_of),
        }
        for series in all_series
    ]


def _has_cycle(transitions: Sequence[Row]) -> bool:
    sorter = graphlib.TopologicalSorter[str]()
    for transition in transitions:
        sorter.add(transition["next_stage"], transition["stage"])
    try:
        sorter.prepare()
    except graphlib.CycleError:
        return True
    return False


def _to_epoch_milliseconds(time: datetime) -> float:
    return time.replace(tzinfo=UTC).timestamp() * 1000


def _format_label(value: object) -> str:
    text = "(none)" if value is None else format_text(value)
    return text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 1] + "…"
