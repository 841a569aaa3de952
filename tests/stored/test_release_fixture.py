"""A warehouse written by the first release behaves under the current code as it did under that release.

Each scenario runs once per engine, on its own restored copy of the archive. Its results are compared with those that
the release recorded.
"""

import http.client
import json
import re
import subprocess
import sys
import tarfile
from contextlib import closing, contextmanager
from functools import cache

import pytest

from tests.stored import release_scenarios as scenarios

# Runs and pulls append to these tables even when no source has changed.
APPEND_ONLY_TABLES = ("loads", "dim_audit", "feed_fetches")
COLLIDING_COLUMNS = {"card": "card", "card_2": "number", "price": "usd", "price_2": "eur"}


@pytest.fixture(scope="module", params=scenarios.ENGINES)
def engine(request):
    return request.param


@pytest.fixture(scope="module")
def restore_fixture(engine, server, tmp_path_factory):
    def restore_copy():
        directory = tmp_path_factory.mktemp("release")
        return scenarios.restore_archive(scenarios.get_archive_path(engine), engine, directory, server)

    return restore_copy


@pytest.fixture(scope="module")
def get_actual(restore_fixture):
    """Return a function that runs a scenario by name and caches its results."""

    @cache
    def run_scenario(name):
        with restore_fixture() as environment:
            return scenarios.SCENARIOS[name](environment)

    return run_scenario


@pytest.fixture(scope="module")
def expected(engine):
    return read_archived_json(engine, scenarios.EXPECTED_FILE)


@pytest.fixture(scope="module")
def manifest(engine):
    return read_archived_json(engine, scenarios.MANIFEST_FILE)


def read_archived_json(engine, name):
    with tarfile.open(scenarios.get_archive_path(engine)) as archive:
        return json.load(archive.extractfile(name))


def normalize_rows(rows, columns):
    return sorted(json.dumps({name: row[name] for name in columns}) for row in rows)


def assert_rows_equal(actual_rows, expected_rows, label=""):
    """Compare in any order, on the columns of `expected_rows` only, since later releases may add columns."""
    columns = list(expected_rows[0]) if expected_rows else []
    assert normalize_rows(actual_rows, columns) == normalize_rows(expected_rows, columns), label


def assert_tables_equal(actual_tables, expected_tables):
    for name, expected_rows in expected_tables.items():
        assert_rows_equal(actual_tables[name], expected_rows, name)


def get_loaded_files(loads):
    return {(load["job"], load["file"]) for load in loads if load["file"] and load["status"] == "loaded"}


@pytest.mark.parametrize("section", ["tables", "commands", "consumers"])
def test_reads_before_any_run_match_the_release(get_actual, expected, section):
    assert_tables_equal(get_actual("read")[section], expected["read"][section])


@pytest.mark.parametrize("scenario", ["read", "load"])
def test_verify_matches_the_release(get_actual, expected, scenario):
    assert_rows_equal(get_actual(scenario)["verify"], expected[scenario]["verify"])


@pytest.mark.parametrize(("scenario", "run"), [("load", "first_run"), ("load", "second_run"), ("resync", "second_run")])
def test_run_with_unchanged_sources_loads_no_file_again(get_actual, expected, scenario, run):
    loads = get_actual(scenario)[run]
    assert get_loaded_files(loads) == set()
    assert_rows_equal(loads, expected[scenario][run])


def test_resync_changes_no_row_and_reads_no_undone_file(get_actual):
    loads = get_actual("resync")["resync_run"]
    assert [load for load in loads if load["inserted"] or load["updated"] or load["deleted"]] == []
    loaded_files = get_loaded_files(loads)
    assert ("trail_files", "inbox/trail_2.csv") in loaded_files
    assert [path for job, path in loaded_files if "undone" in path or job in ("sales", "stock", "accounts")] == []


def select_rejects(tables, job):
    return [row for row in tables["rejects"] if row["job"] == job]


@pytest.mark.parametrize("scenario", ["load", "resync"])
def test_runs_with_unchanged_sources_record_no_reject_twice(get_actual, expected, manifest, scenario):
    for job in manifest["jobs"]:
        stored_rejects = select_rejects(expected["read"]["tables"], job)
        # The reject of `accounts` exceeds a varchar length, which DuckDB does not enforce.
        assert stored_rejects or job == "accounts", job
        assert_rows_equal(select_rejects(get_actual(scenario)["tables"], job), stored_rejects, job)


@pytest.mark.parametrize("scenario", ["load", "resync"])
def test_runs_with_unchanged_sources_change_no_table(get_actual, expected, scenario):
    """This covers feed_requests, each T_changes and T_history, and the Parquet datasets."""
    actual_tables = get_actual(scenario)["tables"]
    for name, stored_rows in expected["read"]["tables"].items():
        if name in APPEND_ONLY_TABLES:
            columns = list(stored_rows[0])
            assert set(normalize_rows(stored_rows, columns)) <= set(normalize_rows(actual_tables[name], columns)), name
        elif name != "rejects":
            assert_rows_equal(actual_tables[name], stored_rows, name)


def test_consumer_positions_survive_runs(get_actual, expected):
    assert_tables_equal(get_actual("load")["consumers"], expected["read"]["consumers"])


def test_new_data_loads_as_under_the_release(get_actual, expected):
    actual = get_actual("load")
    assert_rows_equal(actual["new_data_run"], expected["load"]["new_data_run"])
    assert_tables_equal(actual["new_data_changes"], expected["load"]["new_data_changes"])


@pytest.mark.parametrize("job", ["items_audit", "remote_items_checksum", "items_timestamp", "items_files", "stock"])
def test_colliding_columns_keep_their_values(get_actual, job):
    rows = {row["id"]: row for row in get_actual("load")["new_data_changes"][job]}
    # The release wrote row 9 and the first version of row 1. Row 20 is new.
    for item_id in (1, 9, 20):
        actual_values = [rows[item_id][column] for column in COLLIDING_COLUMNS]
        assert actual_values == [f"{prefix}-{item_id}" for prefix in COLLIDING_COLUMNS.values()]


def test_erased_keys_and_undone_files_stay_absent_after_new_data(get_actual, manifest):
    tables = get_actual("load")["new_data_changes"]
    for job, erased_key in manifest["erased_keys"].items():
        key_column = "record_id" if erased_key == "R3" else "id"
        assert erased_key not in {row[key_column] for row in tables[job]}, job
    for job in ("sales", "stock", "orders_files"):
        assert 99 not in {row["id"] for row in tables[job]}, job
    assert "A99" not in {row["audit_row_id"] for row in tables["trail_files"]}


@pytest.mark.parametrize("step", ["undo", "retry", "erase", "run"])
def test_repair_of_released_rows_matches_the_release(get_actual, expected, step):
    assert_tables_equal(get_actual("repair")[step], expected["repair"][step])


def test_erase_removes_a_value_from_an_error_message_of_the_release(get_actual):
    stored_errors = [row["error"] for row in get_actual("read")["tables"]["loads"]]
    assert scenarios.FAILED_FILE_VALUE in json.dumps(stored_errors)
    [error] = get_actual("repair")["load_errors"]
    assert scenarios.FAILED_FILE_VALUE not in error


@contextmanager
def start_feed_server(directory):
    """Run `trailhouse serve` on a free loopback port, and yield the port."""
    command = [sys.executable, "-m", "trailhouse", "serve", "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(command, cwd=directory, stderr=subprocess.PIPE, text=True) as process:
        try:
            output = ""
            while not (match := re.search(r"http://127\.0\.0\.1:(\d+)", output)):
                line = process.stderr.readline()
                assert line, f"The server exited before it printed its URL: {output}"
                output += line
            yield int(match[1])
        finally:
            process.kill()


def request_pull(port, job, token):
    """Return the HTTP status and the Trailhouse-Rows header of a pull of `job`."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", f"/feed/{job}/pull", headers={"Authorization": f"Bearer {token}"})
        with connection.getresponse() as response:
            response.read()
            return response.status, response.getheader("Trailhouse-Rows")


def test_tokens_keep_their_access(restore_fixture, expected, manifest):
    tokens = manifest["tokens"]
    pending_row_count = len(expected["read"]["consumers"]["stock"])
    total_row_count = len(expected["read"]["commands"]["feed pull sales"])
    with restore_fixture() as environment, start_feed_server(environment.directory) as port:
        assert request_pull(port, "stock", tokens["reports"]) == (200, str(pending_row_count))
        assert request_pull(port, "sales", tokens["billing"]) == (200, str(total_row_count))
        assert request_pull(port, "stock", tokens["billing"]) == (403, None)
        assert request_pull(port, "sales", tokens["replaced"]) == (401, None)
        assert request_pull(port, "sales", tokens["revoked"]) == (401, None)
