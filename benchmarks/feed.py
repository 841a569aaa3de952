"""The benchmarks of the feed, each on both warehouses."""

import csv
import io
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from benchmarks.feed_harness import generate_updated_orders, prepare_pending_updates, run_on_both_warehouses
from benchmarks.measure import measure_medians, report_results, require_equal, run_python
from benchmarks.table_data import generate_orders_csv

_CONSUMER_COUNT = 50
_SMALL_LOAD_ROW_COUNT = 100
_CHANGES_QUERY = "SELECT * FROM orders_changes WHERE audit_sid = 2"
_ADD_CONSUMERS_SCRIPT = """
import sys, trailhouse
_, warehouse, consumer_count = sys.argv
feed = trailhouse.open(warehouse=warehouse).feed
for index in range(int(consumer_count)):
    print(feed.add_consumer(f"c{index}", ["orders"]))
    feed.ack("orders", f"c{index}", through=1)
"""


def _check_pulled_files(harness, expected_count):
    for file_name in ("cli.parquet", "http.parquet"):
        require_equal(f"row count of {file_name}", harness.count_parquet_rows(file_name), expected_count)


def measure_large_pull(harness, options):
    change_count = prepare_pending_updates(harness, options.row_count)
    sorted_query = f"{_CHANGES_QUERY} ORDER BY audit_sid, _seq"
    with harness.run_server() as server:
        contenders = {
            "Trailhouse": harness.pull_to_file,
            "Trailhouse, over HTTP": partial(harness.pull_over_http, server),
            "lower bound: native export, sorted": partial(harness.export_natively, sorted_query),
            "native export, unsorted": partial(harness.export_natively, _CHANGES_QUERY),
        }
        results = measure_medians(contenders, options.repeats)
    results["Trailhouse, over HTTP"] = replace(results["Trailhouse, over HTTP"], peak_mib=server.peak_mib)
    _check_pulled_files(harness, change_count)
    report_results(f"Pull of {change_count:,} changes as Parquet, {harness.engine}", results)


def measure_long_history(harness, options):
    """Time pulls where requests 1 to 9 total ten times `options.row_count` changes, and request 10 is small."""
    for reupload_mode in ["replace"] * 2 + ["append"] * 7:
        harness.load_orders(generate_orders_csv(options.row_count), "--reupload", reupload_mode)
    harness.add_consumer()
    harness.load_orders(generate_orders_csv(_SMALL_LOAD_ROW_COUNT))
    old_change_count = harness.fetch_integer("SELECT sum(inserted + deleted) FROM feed_requests WHERE audit_sid < 10")
    require_equal("change count of requests 1 to 9", old_change_count, 10 * options.row_count)
    harness.acknowledge_request(9)
    _measure_small_pull(harness, old_change_count, options.repeats)
    _measure_server_memory(harness, options.row_count)


def _measure_small_pull(harness, old_change_count, repeats):
    with harness.run_server() as server:
        contenders = {
            "Trailhouse": harness.pull_to_file,
            "Trailhouse, over HTTP": partial(harness.pull_over_http, server),
            "Trailhouse, over HTTP, `latest`": partial(harness.pull_over_http, server, "mode=latest"),
        }
        results = measure_medians(contenders, 2 * repeats + 1)
    _check_pulled_files(harness, _SMALL_LOAD_ROW_COUNT)
    report_results(f"Pull of {_SMALL_LOAD_ROW_COUNT} changes after {old_change_count:,}, {harness.engine}", results)


def _measure_server_memory(harness, row_count):
    """Report the peak memory of servers that each serve a single pull."""
    change_counts_by_last_request = {1: row_count, 2: 3 * row_count, 9: 10 * row_count}
    results = {}
    for last_request, change_count in change_counts_by_last_request.items():
        with harness.run_server() as server:
            measurement = harness.pull_over_http(server, f"from=1&through={last_request}")
        require_equal("row count of the pull", harness.count_parquet_rows("http.parquet"), change_count)
        results[f"{change_count:,} changes"] = replace(measurement, peak_mib=server.peak_mib)
    report_results(f"Server memory during one pull, {harness.engine}", results)


def measure_concurrent_consumers(harness, options):
    """Time a load, request 3, while many consumers poll for it without a pause, and again with no consumers."""
    row_count = options.row_count
    harness.load_orders(generate_orders_csv(row_count), "--key", "order_id")
    harness.load_orders(generate_updated_orders(row_count, _SMALL_LOAD_ROW_COUNT))
    tokens = run_python(harness.directory, _ADD_CONSUMERS_SCRIPT, harness.warehouse, _CONSUMER_COUNT).output.split()
    update_count = row_count // 200
    updates_path = generate_updated_orders(row_count, update_count + _SMALL_LOAD_ROW_COUNT)
    change_counts = {2: 2 * _SMALL_LOAD_ROW_COUNT, 3: 2 * update_count}

    statuses = []
    with harness.run_server() as server, ThreadPoolExecutor(_CONSUMER_COUNT) as pool:
        futures = [pool.submit(_poll_feed, server, token, change_counts, statuses) for token in tokens]
        while len(statuses) < _CONSUMER_COUNT and not any(future.done() for future in futures):
            time.sleep(0.05)
        concurrent_load = harness.load_orders(updates_path)
        for future in futures:
            future.result()
    harness.run_command("undo", 3, "--yes")
    status_counts = ", ".join(f"{count} {status.phrase}" for status, count in Counter(statuses).items())
    results = {
        f"with {_CONSUMER_COUNT} consumers (responses: {status_counts})": concurrent_load,
        "with no consumers": harness.load_orders(updates_path),
    }
    report_results(f"A load of {update_count:,} updates, {harness.engine}", results)


def _poll_feed(server, token, change_counts, statuses):
    """Pull until a response includes the last request in `change_counts`, appending each HTTP status to `statuses`.

    `change_counts` maps each `audit_sid` to its change count. Exit if a response has only part of a request.
    """
    opener = build_opener(ProxyHandler({}))
    request = Request(f"http://{server.address}/feed/orders/pull", headers={"Authorization": f"Bearer {token}"})
    through_sid = None
    while through_sid != max(change_counts):
        try:
            with opener.open(request) as response:
                through_sid = int(response.headers["Trailhouse-Through"])
                body = response.read().decode()
        except HTTPError as error:
            require_equal("error status", error.code, HTTPStatus.SERVICE_UNAVAILABLE)
            statuses.append(HTTPStatus.SERVICE_UNAVAILABLE)
            continue
        actual = Counter(int(row["audit_sid"]) for row in csv.DictReader(io.StringIO(body)))
        expected = {audit_sid: count for audit_sid, count in change_counts.items() if audit_sid <= through_sid}
        require_equal("change counts in a response", actual, expected)
        statuses.append(HTTPStatus.OK)


BENCHMARKS = {
    "feed": partial(run_on_both_warehouses, measure_large_pull),
    "feed-history": partial(run_on_both_warehouses, measure_long_history),
    "feed-crowd": partial(run_on_both_warehouses, measure_concurrent_consumers),
}
