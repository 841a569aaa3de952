"""Many small loads into DuckDB: the file size against its compacted size, and a late load against the 100th."""

import shutil
import time
from datetime import timedelta
from functools import partial
from itertools import islice

import trailhouse
from benchmarks.measure import Measurement, get_own_peak_mib, print_table_row, report_medians
from benchmarks.table_data import SMALL_FILE_ROW_COUNT, generate_orders_csv, split_csv
from benchmarks.workspace import DUCKDB_FILE, create_empty_directory, create_project

_ROWS_PER_LOAD_RATIO = 2000  # The default of --rows gives 1,000 loads.
_BASELINE_LOAD_COUNT = 100
_SAMPLES_PER_REPEAT = 7
_ALLOWANCE_MIB = 16


def _create_inbox_project():
    directory = create_project(jobs={"orders": {"kind": "file", "files": "inbox/*.csv", "key": ["order_id"]}})
    (directory / "inbox").mkdir()
    return directory


def _load_files(directory, files, file_count):
    """Time one library run, with one open and close of the warehouse, that loads the next `file_count` of `files`.

    The peak memory is that of this process, so it covers all earlier loads too.
    """
    paths = []
    for name, content in islice(files, file_count):
        path = directory / "inbox" / name
        path.write_bytes(content)
        paths.append(path)
    start_time = time.perf_counter()
    trailhouse.open(directory).run()
    seconds = time.perf_counter() - start_time
    for path in paths:
        path.unlink()
    return Measurement(seconds, get_own_peak_mib())


def _report_size(directory, description):
    """Print the size of the warehouse before and after compaction, and exit if it exceeds the limit."""
    path = directory / DUCKDB_FILE
    size_mib = path.stat().st_size / 2**20
    peak_mib = get_own_peak_mib()
    trailhouse.open(directory).prune(keep=timedelta(days=365))  # No history is that old, so this only compacts.
    compacted_mib = path.stat().st_size / 2**20
    sizes = f"{size_mib:.1f} MiB on disk, {compacted_mib:.1f} MiB compacted"
    print_table_row(f"{description}: {sizes}", None, None, peak_mib, None)
    if size_mib > 2 * compacted_mib + _ALLOWANCE_MIB:
        raise SystemExit(f"{path} exceeded twice its compacted size plus {_ALLOWANCE_MIB} MiB.")


def measure_growth(options):
    load_count = max(options.row_count // _ROWS_PER_LOAD_RATIO, 2 * _BASELINE_LOAD_COUNT)
    sample_count = options.repeats * _SAMPLES_PER_REPEAT
    source_path = generate_orders_csv(max(options.row_count, (load_count + 2 * sample_count) * SMALL_FILE_ROW_COUNT))

    files = split_csv(source_path)
    directory = _create_inbox_project()
    baseline_directory = create_empty_directory("baseline")
    for load_number in range(1, load_count + 1):
        _load_files(directory, files, 1)
        if load_number == _BASELINE_LOAD_COUNT:
            shutil.copytree(directory, baseline_directory, dirs_exist_ok=True)
    contenders = {
        f"after {_BASELINE_LOAD_COUNT} loads": partial(_load_files, baseline_directory, files, 1),
        f"after {load_count:,} loads": partial(_load_files, directory, files, 1),
    }
    report_medians(f"A load of {SMALL_FILE_ROW_COUNT} rows to DuckDB", contenders, sample_count)
    _report_size(directory, f"{load_count + sample_count:,} runs of one file")

    directory = _create_inbox_project()
    _load_files(directory, split_csv(source_path), load_count)
    _report_size(directory, f"One run of {load_count:,} files")


BENCHMARKS = {"growth": measure_growth}
