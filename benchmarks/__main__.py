"""Generate test data, and time Trailhouse, its peers and the engines' lower bounds in alternation."""

import argparse
import importlib
import pkgutil

from benchmarks import targets
from benchmarks.measure import TABLE_HEADER, Options, get_results_path
from benchmarks.workspace import BENCHMARKS_DIRECTORY, WORK_DIRECTORY, run_in_child_process


def discover_benchmarks():
    """Return the merged `BENCHMARKS` dicts of this package's modules."""
    benchmarks = {}
    for module_info in pkgutil.iter_modules([str(BENCHMARKS_DIRECTORY)]):
        if module_info.name != "__main__":
            module = importlib.import_module(f"benchmarks.{module_info.name}")
            benchmarks |= getattr(module, "BENCHMARKS", {})
    return benchmarks


def build_parser(benchmarks):
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    names_help = f"any of {', '.join(benchmarks)}; or targets, for those that have a target (default: all)"
    parser.add_argument("names", nargs="*", metavar="NAME", help=names_help)
    parser.add_argument("--rows", type=int, default=2_000_000, help="the row count that workloads are scaled to")
    parser.add_argument("--repeats", type=int, default=3, help="report the median of this many runs")
    parser.add_argument("--no-peers", action="store_true", help="skip dlt and reladiff, which must be installed")
    return parser


def main():
    benchmarks = discover_benchmarks()
    parser = build_parser(benchmarks)
    arguments = parser.parse_args()
    names = arguments.names or list(benchmarks)
    run_targets = names == ["targets"]
    if run_targets:
        if arguments.no_peers:
            parser.error("--no-peers cannot be used with targets, which are ratios to the peers' times")
        names = list(dict.fromkeys(target.benchmark for target in targets.TARGETS))
    if unknown_names := set(names) - set(benchmarks):
        parser.error(f"unknown benchmark: {', '.join(sorted(unknown_names))}")

    options = Options(arguments.rows, arguments.repeats, include_peers=not arguments.no_peers)
    print(TABLE_HEADER, flush=True)
    WORK_DIRECTORY.mkdir(exist_ok=True)
    for name in names:
        get_results_path(name).unlink(missing_ok=True)
        # A process inherits its parent's peak memory, so each benchmark is isolated from the earlier ones.
        if exit_code := run_in_child_process(benchmarks[name], options, name=name):
            raise SystemExit(exit_code)
    if run_targets:
        targets.write_summary()


if __name__ == "__main__":
    main()
