"""python -m benchmarks.targets: prints the table of targets from each benchmark's latest run, and writes its chart."""

import json
from dataclasses import dataclass
from html import escape

from benchmarks.measure import get_results_path, print_table_row
from benchmarks.workspace import BENCHMARKS_DIRECTORY

_CHART_PATH = BENCHMARKS_DIRECTORY.parent / "docs/speed.svg"
_LOWER_BOUND_PREFIX = "lower bound: "
_TABLE_HEADER = """
| Workload | Trailhouse | Compared with | Speedup | Target | Lower bound |
|---|--:|---|--:|--:|---|"""
_LEGEND = "Green is Trailhouse's time, gray the peer's, and the tick is the target. Shorter is better."
_BAR_LEFT = 250
_BAR_WIDTH = 400
_ROW_HEIGHT = 34


@dataclass(frozen=True)
class Target:
    """The minimum speedup of `contender` over `reference`, in report number `report_index` of `benchmark`.

    If `min_speedup` is less than 1, `reference` is a lower bound. If the report has several other lower bounds,
    `lower_bound_index` selects the one that applies to this workload.
    """

    workload: str
    benchmark: str
    reference: str
    min_speedup: float
    contender: str = "Trailhouse"
    report_index: int = 0
    lower_bound_index: int = 0


@dataclass(frozen=True)
class TargetResult:
    """The times of a target. `lower_bound` is a pair of a name and seconds, or None."""

    seconds: float
    reference_seconds: float
    lower_bound: tuple[str, float] | None

    @property
    def speedup(self):
        return self.reference_seconds / self.seconds


TARGETS = [
    Target("Decode Siebel logs in memory", "decode", "plain Python loop", 10),
    Target("Siebel trail, Parquet to DuckDB", "trail", "Python loop into DuckDB", 3),
    Target("Spark, decode in a warm session", "spark", "plain Python UDF", 3),
    Target("Spark, a job of 20M rows", "spark", "plain Python UDF", 3, report_index=2),
    Target("CSV to DuckDB", "csv", "dlt", 2),
    Target("CSV to PostgreSQL", "csv-postgres", "dlt", 2),
    Target("Table, first load by audit", "table-first", "dlt", 2, "Trailhouse, audit"),
    Target("Table, first load by timestamp", "table-first", "dlt", 2, "Trailhouse, timestamp"),
    Target("Table, first load by checksum", "table-first", "dlt", 2, "Trailhouse, checksum", lower_bound_index=1),
    Target("Table by timestamp, 1% changed", "table-timestamp", "dlt", 2),
    Target("Table by timestamp, none changed", "table-timestamp", "dlt", 2, report_index=1),
    Target("Table by checksum, 1% changed", "table-checksum", "dlt scd2", 3),
    Target("Table by audit, 20,000 changes in 20M", "table-scale", "checksum job", 10, report_index=1),
    Target("Verify, 200 rows differ", "table-verify", "reladiff", 4),
    Target("Feed pull from DuckDB", "feed", "lower bound: native export, sorted", 1 / 1.5),
    Target("Feed pull from PostgreSQL", "feed", "lower bound: native export, sorted", 1 / 1.5, report_index=1),
]


def read_result(target):
    reports = get_results_path(target.benchmark).read_text().splitlines()
    seconds_by_name = json.loads(reports[target.report_index])
    lower_bounds = [
        (name.removeprefix(_LOWER_BOUND_PREFIX), seconds)
        for name, seconds in seconds_by_name.items()
        if name.startswith(_LOWER_BOUND_PREFIX) and name != target.reference
    ]
    lower_bound = lower_bounds[target.lower_bound_index] if lower_bounds else None
    return TargetResult(seconds_by_name[target.contender], seconds_by_name[target.reference], lower_bound)


def print_target_row(target):
    result = read_result(target)
    is_met = result.speedup >= target.min_speedup
    speedup_cell = f"{result.speedup:.2f}×"
    lower_bound_cell = ""
    if result.lower_bound:
        name, seconds = result.lower_bound
        lower_bound_cell = f"{name} {seconds:.2f} s"
        if not is_met:
            lower_bound_cell += f"; Trailhouse takes {result.seconds / seconds:.2f} times as long"
    print_table_row(
        target.workload,
        f"{result.seconds:.2f} s",
        f"{target.reference.removeprefix(_LOWER_BOUND_PREFIX)} {result.reference_seconds:.2f} s",
        speedup_cell if is_met else f"**{speedup_cell}**",
        f"{target.min_speedup:.2g}×",
        lower_bound_cell,
    )


def render_chart():
    """Return an SVG chart with one row for each target that has a peer."""
    peer_targets = [target for target in TARGETS if target.min_speedup > 1]
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="-30 0 910 {45 + len(peer_targets) * _ROW_HEIGHT}"',
        '     font-family="sans-serif" font-size="13" fill="#1f2328">',
        '<rect x="-30" width="100%" height="100%" fill="white"/>',
        f'<text x="{_BAR_LEFT}" y="22">{_LEGEND}</text>',
    ]
    for index, target in enumerate(peer_targets):
        lines += _render_bars(target, top=40 + index * _ROW_HEIGHT)
    return "\n".join([*lines, "</svg>\n"])


def _render_bars(target, top):
    """Return the SVG elements of `target`: the peer's bar at full width, Trailhouse's bar, and a tick at the target."""
    speedup = read_result(target).speedup
    tick_x = _BAR_LEFT + _BAR_WIDTH / target.min_speedup
    return [
        f'<text x="{_BAR_LEFT - 10}" y="{top + 15}" text-anchor="end">{escape(target.workload)}</text>',
        f'<rect x="{_BAR_LEFT}" y="{top}" width="{_BAR_WIDTH}" height="22" fill="#d8dee4"/>',
        f'<rect x="{_BAR_LEFT}" y="{top}" width="{_BAR_WIDTH / speedup:.0f}" height="22" fill="#1f7a5c"/>',
        f'<path d="M{tick_x:.0f} {top - 3}v28" stroke="#1f2328" stroke-width="2"/>',
        f'<text x="{_BAR_LEFT + _BAR_WIDTH + 10}" y="{top + 15}">{speedup:.2f}× {escape(target.reference)}</text>',
    ]


def write_summary():
    print(_TABLE_HEADER)
    for target in TARGETS:
        print_target_row(target)
    _CHART_PATH.write_text(render_chart(), encoding="utf-8")


if __name__ == "__main__":
    write_summary()
