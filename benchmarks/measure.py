"""Timing of whole processes, and reporting of the results as a Markdown table."""

import json
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.workspace import BENCHMARKS_DIRECTORY, WORK_DIRECTORY
from tests.support import postgres

TRAILHOUSE_COMMAND = (sys.executable, "-m", "trailhouse")
PEERS_DIRECTORY = BENCHMARKS_DIRECTORY / "peers"
TABLE_HEADER = "| Workload | Contender | Seconds | Peak MiB | Ratio to the first |\n|---|---|--:|--:|--:|"


@dataclass(frozen=True)
class Options:
    """The command-line options that every benchmark receives."""

    row_count: int
    repeats: int
    include_peers: bool = True


@dataclass(frozen=True)
class Measurement:
    """The wall time, peak resident memory and output of one run. `peak_mib` is None if it was not measured."""

    seconds: float
    peak_mib: int | None = None
    output: str = ""


def get_peak_mib(usage):
    """Return `usage.ru_maxrss` in MiB. macOS reports it in bytes, and Linux in KiB."""
    return usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10)


def get_own_peak_mib():
    return get_peak_mib(resource.getrusage(resource.RUSAGE_SELF))


def run_timed(command, directory, exit_code=0):
    """Run `command` in `directory` and return its measurement. Exit unless its exit code is `exit_code`."""
    os.sync()  # Flushing the writes of an earlier process must not count toward this one's time.
    arguments = [str(argument) for argument in command]
    with tempfile.TemporaryFile("w+") as output_file:
        start_time = time.perf_counter()
        process = subprocess.Popen(arguments, cwd=directory, stdout=output_file, stderr=output_file)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        process.returncode = os.waitstatus_to_exitcode(status)
        output_file.seek(0)
        output = output_file.read()
    if process.returncode != exit_code:
        raise SystemExit(f"{arguments} exited with code {process.returncode}, expected {exit_code}:\n{output}")
    return Measurement(seconds, get_peak_mib(usage), output)


def run_trailhouse(directory, *arguments, exit_code=0):
    return run_timed([*TRAILHOUSE_COMMAND, *arguments], directory, exit_code)


def run_python(directory, script, *arguments):
    return run_timed([sys.executable, "-c", script, *arguments], directory)


def run_psql(directory, url, *statements):
    return run_timed(build_psql_command(url, *statements), directory)


def build_psql_command(url, *statements):
    command = [postgres.find_postgres_bin_directory() / "psql", "-X", url]
    for statement in statements:
        command += ["-c", statement]
    return command


def run_peer(directory, script_name, *arguments):
    """Run a script of benchmarks/peers in the peers' own environment."""
    return run_timed([_install_peers(), PEERS_DIRECTORY / script_name, *arguments], directory)


def _install_peers():
    """Return the interpreter of the peers' environment, creating it on first use. TRAILHOUSE_PEERS sets its path."""
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    environment_directory = os.environ.get("TRAILHOUSE_PEERS", WORK_DIRECTORY / "peers")
    python = Path(environment_directory, "bin/python")
    if not python.exists():
        requirements = PEERS_DIRECTORY / "requirements.txt"
        subprocess.run([sys.executable, "-m", "venv", environment_directory], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", requirements], check=True)
    return python


def fetch_csv_row(directory, query, *arguments, command=TRAILHOUSE_COMMAND):
    """Return the single row of `query` as a line of CSV."""
    measurement = run_timed([*command, "sql", query, "--format", "csv", *arguments], directory)
    return measurement.output.splitlines()[-1]


def measure_medians(contenders, repeats):
    """Call each function in `contenders` `repeats` times, and return the median measurement of each by name.

    The contenders alternate, so that a temporary slowdown of the machine affects all of them.
    """
    samples = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, run_contender in contenders.items():
            samples[name].append(run_contender())
    return {name: select_median(measurements) for name, measurements in samples.items()}


def select_median(measurements):
    return sorted(measurements, key=lambda measurement: measurement.seconds)[len(measurements) // 2]


def get_results_path(benchmark):
    """Return the JSON Lines file that has the seconds of each report in the latest run of `benchmark`."""
    return WORK_DIRECTORY / f"{benchmark}.jsonl"


def report_results(workload, results):
    """Print and save `results`, a measurement for each contender. Ratios are relative to the first contender."""
    benchmark = multiprocessing.current_process().name
    with get_results_path(benchmark).open("a") as file:
        print(json.dumps({name: result.seconds for name, result in results.items()}), file=file)
    (first_name, first_result), *other_results = results.items()
    print_table_row(workload, first_name, f"{first_result.seconds:.2f}", first_result.peak_mib, None)
    for name, result in other_results:
        ratio = result.seconds / first_result.seconds
        print_table_row(None, name, f"{result.seconds:.2f}", result.peak_mib, f"{ratio:.2f}")


def report_medians(workload, contenders, repeats):
    report_results(workload, measure_medians(contenders, repeats))


def print_table_row(*cells):
    print("|", " | ".join("" if cell is None else str(cell) for cell in cells), "|", flush=True)


def require_equal(description, actual, expected):
    if actual != expected:
        raise SystemExit(f"Wrong {description}: expected {expected}, got {actual}.")


def require_identical(description, values):
    """Exit unless all values of the dict `values` are equal."""
    if len(set(values.values())) != 1:
        raise SystemExit(f"The {description} differ: {values}.")
