"""Time this checkout and another installation of Trailhouse in alternation, on the target workloads.

Both run through the command line only. The comparison stops if their row counts differ.
"""

import argparse
import shutil
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from benchmarks import table_source, trail_data
from benchmarks.feed_harness import FeedHarness, prepare_pending_updates
from benchmarks.measure import (
    Measurement,
    fetch_csv_row,
    measure_medians,
    print_table_row,
    require_identical,
    run_timed,
)
from benchmarks.table_data import generate_orders_csv
from benchmarks.workspace import (
    BENCHMARKS_DIRECTORY,
    DUCKDB_FILE,
    WORK_DIRECTORY,
    copy_project,
    create_empty_directory,
    create_project,
    get_copy_path,
    run_in_new_database,
)
from tests.support import postgres

_MIN_ROW_COUNT = 1000
_TABLE_HEADER = """
| Workload | Baseline s | Current s | Current / baseline | Baseline MiB | Current MiB | Row counts |
|---|--:|--:|--:|--:|--:|---|"""
_ROW_COUNTS_QUERY = "SELECT (SELECT count(*) FROM {table}), sum(inserted), sum(updated), sum(deleted) FROM loads"
_DESCRIBE_SCRIPT = "import platform, trailhouse; print(trailhouse.__path__[0], 'on Python', platform.python_version())"


@dataclass(frozen=True)
class Installation:
    """An interpreter, and the PYTHONPATH with which it imports the intended copy of Trailhouse."""

    name: str
    python: Path
    python_path: str = ""

    @property
    def python_command(self):
        # An inherited PYTHONPATH could make both interpreters import the same code. Both may cache bytecode.
        return ("env", f"PYTHONPATH={self.python_path}", "PYTHONDONTWRITEBYTECODE=", self.python)

    @property
    def command(self):
        return (*self.python_command, "-m", "trailhouse")

    def get_directory(self, workload):
        return WORK_DIRECTORY / f"{self.name}-{workload}"

    def create_directory(self, workload):
        return create_empty_directory(self.get_directory(workload).name)

    def run_command(self, directory, *arguments, exit_code=0):
        return run_timed([*self.command, *arguments], directory, exit_code)

    def fetch_row_counts(self, directory, *arguments, table="orders"):
        """Return the row count of `table`, and the total inserts, updates and deletes of all loads."""
        return fetch_csv_row(directory, _ROW_COUNTS_QUERY.format(table=table), *arguments, command=self.command)


@dataclass(frozen=True)
class Comparison:
    baseline: Installation
    current: Installation
    row_count: int
    repeats: int

    @property
    def installations(self):
        return (self.baseline, self.current)

    def measure_workload(self, workload, run_workload, get_row_counts=None):
        """Time `run_workload(installation)` for both installations, and print one table row.

        The row counts to compare are `get_row_counts(installation)`, or by default the output of the measurement.
        """
        contenders = {installation: partial(run_workload, installation) for installation in self.installations}
        results = measure_medians(contenders, self.repeats)
        row_counts = {
            installation.name: get_row_counts(installation) if get_row_counts else result.output
            for installation, result in results.items()
        }
        require_identical(f"row counts of '{workload}'", row_counts)
        baseline, current = results.values()
        print_table_row(
            workload,
            f"{baseline.seconds:.2f}",
            f"{current.seconds:.2f}",
            f"{current.seconds / baseline.seconds:.2f}",
            baseline.peak_mib,
            current.peak_mib,
            row_counts[self.current.name],
        )


def _load_trail(row_count, installation):
    job = {"kind": "siebel", "files": str(trail_data.generate_export(row_count))}
    directory = create_project(installation.get_directory("trail").name, jobs={"trail": job})
    return installation.run_command(directory, "run")


def compare_help(comparison):
    def show_help(installation):
        # The peak memory is omitted, because the child inherits this process's higher one.
        return Measurement(installation.run_command(WORK_DIRECTORY, "--help").seconds)

    replace(comparison, repeats=3 * comparison.repeats).measure_workload("`--help`", show_help)


def compare_trail_load(comparison):
    def get_row_counts(installation):
        return installation.fetch_row_counts(installation.get_directory("trail"), table="trail")

    comparison.measure_workload("Trail, Parquet to DuckDB", partial(_load_trail, comparison.row_count), get_row_counts)


def compare_csv_loads(comparison, server):
    path = generate_orders_csv(comparison.row_count)

    def load_csv(installation, warehouse):
        directory = installation.create_directory("csv")
        measurement = installation.run_command(directory, "load", path, "--table", "orders", "--warehouse", warehouse)
        return replace(measurement, output=installation.fetch_row_counts(directory, "--warehouse", warehouse))

    def load_into_postgres(installation):
        return run_in_new_database(server, partial(load_csv, installation))

    comparison.measure_workload("CSV to DuckDB", partial(load_csv, warehouse=DUCKDB_FILE))
    comparison.measure_workload("CSV to PostgreSQL", load_into_postgres)


def compare_table_jobs(comparison, source):
    def run_first_load(kind, installation):
        directory = table_source.create_orders_project(installation.get_directory(kind).name, source, kind)
        return installation.run_command(directory, "run")

    def run_in_copy(kind, installation):
        return installation.run_command(copy_project(installation.get_directory(kind)), "run")

    def run_idle(installation):
        return installation.run_command(get_copy_path(installation.get_directory("timestamp")), "run")

    def run_verify(installation):
        directory = get_copy_path(installation.get_directory("timestamp"))
        measurement = installation.run_command(directory, "verify", "--format", "csv", exit_code=1)
        return replace(measurement, output=str(measurement.output.count(",changed,")))

    def count_original(kind, installation):
        return installation.fetch_row_counts(installation.get_directory(kind))

    def count_copy(kind, installation):
        return installation.fetch_row_counts(get_copy_path(installation.get_directory(kind)))

    # Both installations read the same audit table.
    triggers_directory = table_source.create_orders_project("triggers", source, "audit")
    comparison.baseline.run_command(triggers_directory, "triggers", "orders", "--apply")
    for kind in table_source.SETTINGS_BY_KIND:
        workload = f"Table, first load by {kind}"
        comparison.measure_workload(workload, partial(run_first_load, kind), partial(count_original, kind))

    table_source.update_one_percent(source)
    count_timestamp_copy = partial(count_copy, "timestamp")
    comparison.measure_workload(
        "Table by timestamp, 1% changed", partial(run_in_copy, "timestamp"), count_timestamp_copy
    )
    comparison.measure_workload("Table by timestamp, no changes", run_idle, count_timestamp_copy)

    table_source.create_mismatches(source, comparison.row_count)
    comparison.measure_workload(f"Verify, {table_source.MISMATCH_COUNT} rows differ", run_verify)

    # Load the changes above without timing them, so that the timed runs find exactly 1% of the rows changed.
    remaining_kinds = ("checksum", "audit")
    for kind in remaining_kinds:
        for installation in comparison.installations:
            installation.run_command(installation.get_directory(kind), "run")
    table_source.apply_mixed_changes(source, comparison.row_count, comparison.row_count // 100)
    for kind in remaining_kinds:
        workload = f"Table by {kind}, 1% changed"
        comparison.measure_workload(workload, partial(run_in_copy, kind), partial(count_copy, kind))


def compare_feed_pull(comparison, engine, create_warehouse):
    harnesses = {}
    for installation in comparison.installations:
        harness = FeedHarness(engine, create_warehouse(), installation.create_directory("feed"), installation.command)
        prepare_pending_updates(harness, comparison.row_count)
        harnesses[installation] = harness
    comparison.measure_workload(
        f"Feed pull from {engine}",
        lambda installation: harnesses[installation].pull_to_file(),
        lambda installation: harnesses[installation].count_parquet_rows("cli.parquet"),
    )


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("--baseline", required=True, metavar="PYTHON", help="the other installation's interpreter")
    parser.add_argument("--rows", type=int, default=1_000_000, help="the row count of each workload")
    parser.add_argument("--repeats", type=int, default=3, help="report the median of this many runs")
    arguments = parser.parse_args()
    if not shutil.which(arguments.baseline):
        parser.error(f"--baseline {arguments.baseline} is not an executable")
    if arguments.rows < _MIN_ROW_COUNT or arguments.repeats < 1:
        parser.error(f"--rows must be at least {_MIN_ROW_COUNT}, and --repeats at least 1")
    return arguments


def main():
    arguments = parse_arguments()
    # Resolving the interpreter's symbolic link would leave its virtual environment.
    baseline = Installation("baseline", Path(shutil.which(arguments.baseline)).absolute())
    current = Installation("current", Path(sys.executable), str(BENCHMARKS_DIRECTORY.parent / "src"))
    comparison = Comparison(baseline, current, arguments.rows, arguments.repeats)
    WORK_DIRECTORY.mkdir(exist_ok=True)
    for installation in comparison.installations:
        description = run_timed([*installation.python_command, "-c", _DESCRIBE_SCRIPT], WORK_DIRECTORY).output
        print(f"{installation.name}: {description.strip()}", flush=True)
        _load_trail(_MIN_ROW_COUNT, installation)  # Fills the caches of bytecode and of the compiled decoder.

    print(_TABLE_HEADER, flush=True)
    compare_help(comparison)
    compare_trail_load(comparison)
    with table_source.open_orders_source(comparison.row_count) as source:
        compare_table_jobs(comparison, source)
    with postgres.run_postgres_server() as server:
        compare_csv_loads(comparison, server)
        compare_feed_pull(comparison, "DuckDB", lambda: DUCKDB_FILE)
        compare_feed_pull(comparison, "PostgreSQL", server.create_database)


if __name__ == "__main__":
    main()
