"""The benchmarks of the console on the trail workload: each page, as the first request to a new server."""

import json
import re
import subprocess
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx

from benchmarks.feed_harness import read_until_match
from benchmarks.marts import run_on_duckdb_trail, run_on_postgres_trail
from benchmarks.measure import TRAILHOUSE_COMMAND, Measurement, report_medians, run_trailhouse

_SAMPLE_CHANGE_QUERY = """
    SELECT record_id, user_id, old_value, new_value FROM trail
    WHERE buscomp_name = 'Opportunity' AND field_name = 'CURR_STG_ID' AND operation_cd = 'Modify' LIMIT 1
"""


@contextmanager
def run_console(directory):
    """Start a server, log in, and yield a function that measures a request for a URL path."""
    command = [*TRAILHOUSE_COMMAND, "serve", "--port", "0"]
    with subprocess.Popen(command, cwd=directory, stderr=subprocess.PIPE, text=True) as process:
        try:
            login_url, base_url = read_until_match(process.stderr, r"((http\S+)/login\S+)").groups()
            with httpx.Client(base_url=base_url, timeout=120, trust_env=False) as client:
                client.get(login_url)
                yield partial(_measure_request, client, process.pid)
        finally:
            process.kill()


def _measure_request(client, server_pid, path):
    """Return the time to the last byte of `path`, and the server's peak memory so far."""
    start_time = time.perf_counter()
    client.get(path).raise_for_status()
    seconds = time.perf_counter() - start_time
    process_status = Path(f"/proc/{server_pid}/status").read_text()
    peak_kib = int(re.search(r"VmHWM:\s+(\d+)", process_status)[1])
    return Measurement(seconds, peak_kib >> 10)


def fetch_json_row(directory, query):
    return json.loads(run_trailhouse(directory, "sql", query, "--format", "jsonl").output)


def _measure_first_request(directory, path):
    with run_console(directory) as measure_request:
        return measure_request(path)


def _build_page_paths(directory):
    change = fetch_json_row(directory, _SAMPLE_CHANGE_QUERY)
    return {
        "Overview": "/",
        "Loads": "/loads",
        "One load": "/loads/1",
        "Page 1,000 of its changes": "/loads/1?page=1000",
        "Recent records": "/records",
        "A search that matches every record": "/records?q=1-",
        "One record": f"/records/trail?key={change['record_id']}",
        "Days in stage": "/pipeline/stages",
        "Flows": "/pipeline/flows",
        "Users": "/pipeline/users",
        "Stalled": "/pipeline/stalled",
        "A stage's records": f"/pipeline/stays?stage={change['new_value']}",
        "A user's records": f"/pipeline/work?user={change['user_id']}",
        "Feed": "/consumers",
        "Decode": "/decode?log=2*C19*STATUS_CD2*N13*Won2*O14*Open",
    }


def measure_pages(directory, engine, repeats):
    run_trailhouse(directory, "feed", "add-consumer", "reporting", "--jobs", "trail")
    for page, path in _build_page_paths(directory).items():
        report_medians(f"{page}, {engine}", {"Trailhouse": partial(_measure_first_request, directory, path)}, repeats)


BENCHMARKS = {
    "console": partial(run_on_duckdb_trail, measure_pages),
    "console-postgres": partial(run_on_postgres_trail, measure_pages),
}
