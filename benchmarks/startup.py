"""The benchmark of the command line's startup time."""

from functools import partial

from benchmarks.measure import report_medians, run_trailhouse
from benchmarks.workspace import create_empty_directory


def measure_help(options):
    contenders = {"Trailhouse": partial(run_trailhouse, create_empty_directory(), "--help")}
    report_medians("`--help`", contenders, 3 * options.repeats)


BENCHMARKS = {"help": measure_help}
