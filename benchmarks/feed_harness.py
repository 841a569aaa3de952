"""The warehouse, server and data that the feed benchmarks share."""

import os
import re
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from benchmarks.measure import TRAILHOUSE_COMMAND, fetch_csv_row, get_peak_mib, run_psql, run_python, run_timed
from benchmarks.table_data import generate_orders_csv
from benchmarks.workspace import DUCKDB_FILE, WORK_DIRECTORY, create_empty_directory, generate_once
from tests.support import postgres

_EXPORT_SCRIPT = """
import duckdb, sys
_, warehouse, query = sys.argv
with duckdb.connect(warehouse, read_only=True) as connection:
    connection.execute(f"COPY ({query}) TO 'export.parquet'")
"""
_DOWNLOAD_SCRIPT = """
import http.client, shutil, sys
_, address, path = sys.argv
connection = http.client.HTTPConnection(address)
connection.request("GET", path, headers={"Authorization": "Bearer " + open("token").read()})
with connection.getresponse() as response, open("http.parquet", "wb") as file:
    assert response.status == 200, response.read()
    shutil.copyfileobj(response, file, 1 << 20)
"""
_COUNT_ROWS_SCRIPT = "import sys, pyarrow.parquet as pq; print(pq.read_metadata(sys.argv[1]).num_rows)"


@dataclass
class FeedServer:
    """A `trailhouse serve` process. `peak_mib` is set when it has stopped."""

    address: str
    peak_mib: int | None = None


@dataclass(frozen=True)
class FeedHarness:
    """A warehouse, a working directory, and the command that runs Trailhouse."""

    engine: str
    warehouse: str
    directory: Path
    command: tuple = TRAILHOUSE_COMMAND

    def run_command(self, *arguments):
        return run_timed([*self.command, *arguments, "--warehouse", self.warehouse], self.directory)

    def load_orders(self, path, *arguments):
        return self.run_command("load", path, "--table", "orders", "--allow-deletes", *arguments)

    def add_consumer(self, jobs="orders"):
        token = self.run_command("feed", "add-consumer", "bi", "--jobs", jobs).output.split()[-1]
        (self.directory / "token").write_text(token)

    def acknowledge_request(self, audit_sid):
        self.run_command("feed", "ack", "orders", "--consumer", "bi", "--through", audit_sid)

    def pull_to_file(self, file_name="cli.parquet", job="orders"):
        return self.run_command("feed", "pull", job, "--consumer", "bi", "--out", file_name)

    def pull_over_http(self, server, query_string="", job="orders"):
        """Time a pull from `server` into the file http.parquet."""
        path = f"/feed/{job}/pull?format=parquet&{query_string}"
        return run_python(self.directory, _DOWNLOAD_SCRIPT, server.address, path)

    def fetch_integer(self, query):
        return int(fetch_csv_row(self.directory, query, "--warehouse", self.warehouse, command=self.command))

    def count_parquet_rows(self, file_name):
        return int(run_python(WORK_DIRECTORY, _COUNT_ROWS_SCRIPT, self.directory / file_name).output)

    def export_natively(self, query):
        """Time the engine's own export of `query`: to Parquet on DuckDB, and to CSV on PostgreSQL."""
        if self.engine == "DuckDB":
            return run_python(self.directory, _EXPORT_SCRIPT, self.warehouse, query)
        return run_psql(self.directory, self.warehouse, rf"\copy ({query}) TO export.csv CSV")

    @contextmanager
    def run_server(self):
        command = [*self.command, "serve", "--port", "0", "--warehouse", self.warehouse]
        with subprocess.Popen(command, cwd=self.directory, stderr=subprocess.PIPE, text=True) as process:
            try:
                server = FeedServer(read_until_match(process.stderr, r"http://([\d.]+:\d+)")[1])
                yield server
            finally:
                process.terminate()
                _, _, usage = os.wait4(process.pid, 0)
            server.peak_mib = get_peak_mib(usage)


def read_until_match(server_output, pattern):
    """Return the first match of `pattern` in the lines of `server_output`."""
    for line in server_output:
        if match := re.search(pattern, line):
            return match
    raise SystemExit("The server exited without printing its URL.")


def run_on_both_warehouses(benchmark, options):
    """Call `benchmark(harness, options)` with an empty DuckDB warehouse, and then with an empty PostgreSQL one."""
    directory = create_empty_directory()
    benchmark(FeedHarness("DuckDB", str(directory / DUCKDB_FILE), directory), options)
    with postgres.run_postgres_server() as server:
        benchmark(FeedHarness("PostgreSQL", server.create_database(), create_empty_directory()), options)


def generate_updated_orders(row_count, update_count):
    """Return a CSV file of the first `update_count` of `row_count` orders, each with a different email address."""
    write_updates = partial(_write_updates, generate_orders_csv(row_count), update_count)
    return generate_once(f"updated-{row_count}-{update_count}.csv", write_updates)


def _write_updates(source_path, update_count, path):
    with source_path.open("rb") as lines, path.open("wb") as file:
        for line in islice(lines, update_count + 1):
            file.write(line.replace(b"@example.com", b"@example.org"))


def prepare_pending_updates(harness, row_count):
    """Load `row_count` rows as request 1, which is acknowledged, and update a quarter of them in request 2.

    Return the change count of request 2, in which each update is a before image and an after image.
    """
    update_count = row_count // 4
    harness.load_orders(generate_orders_csv(row_count), "--key", "order_id")
    harness.load_orders(generate_updated_orders(row_count, update_count))
    harness.add_consumer()
    harness.acknowledge_request(1)
    return 2 * update_count
