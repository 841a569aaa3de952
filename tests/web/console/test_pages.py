"""The content of each page, on both warehouses."""

import csv
import io
import re
import socket
import zipfile
from datetime import timedelta

import pytest

from tests.siebel.marts.support import build_trail_job, load_audit_rows, make_audit_event
from tests.support.harness import ProjectHarness
from tests.web.console.support import (
    MALFORMED_LOG,
    XSS_PAYLOAD,
    extract_highlights,
    extract_links,
    extract_table,
    extract_text,
    fetch_page,
    open_console_session,
    populate_project,
)
from trailhouse import FieldChange, UsageError
from trailhouse.siebel.encoder import encode_log


@pytest.fixture(scope="module", params=["duckdb", "postgres"])
def populated_site(request, tmp_path_factory):
    directory, is_duckdb = tmp_path_factory.mktemp("workspace"), request.param == "duckdb"
    location = directory / "warehouse.duckdb" if is_duckdb else request.getfixturevalue("server").create_database()
    workspace = ProjectHarness(request.param, location, directory)
    populate_project(workspace)
    return workspace


@pytest.fixture(scope="module")
def http(populated_site):
    with open_console_session(populated_site) as http:
        yield http


def extract_record_state(markup):
    return extract_text(re.search(r'id="state".*?</form>(.*?)</section>', markup, re.DOTALL)[1])


def wait_for_findings(http):
    while "data-pending" in (markup := fetch_page(http, "/findings")):
        pass
    return markup


def test_overview_lists_unhealthy_jobs_first(http):
    markup = fetch_page(http, "/")
    jobs = extract_table(markup, "Jobs")
    assert [(job, " ".join(result.split()[:2])) for job, result, *_ in jobs] == [
        ("notes file", "Failed load"),
        ("trail siebel", "With rejects"),
        ("stock checksum", "With rejects"),
        ("idle file", "Not run"),
    ]
    assert jobs[2][4:] == ["3", "Load 2: 61 loaded, 0 rejected Load 3: 3 loaded, 3 rejected"]
    assert "Loads 6 yesterday and today Failed loads 1" in extract_text(markup)
    findings = extract_text(wait_for_findings(http))
    assert "Load 6 of notes/<b>.csv failed" in findings
    assert f"request 3: {XSS_PAYLOAD}" in findings


def test_load_filters(http, populated_site):
    def list_matches(**query):
        markup = fetch_page(http, "/loads", **query)
        return [] if "No load matches" in markup else [int(row[0][1:]) for row in extract_table(markup, "Loads")]

    [first_date, *_, last_date] = [load["started_at"].date() for load in populated_site.project.loads()]
    assert list_matches(job="", status="", file="", since=first_date, until=last_date) == [6, 5, 4, 3, 2, 1]
    assert [list_matches(status=status) for status in ("loaded", "rejects", "failed", "superseded")] == [
        [5, 3, 2, 1],
        [3, 1],
        [6],
        [4],
    ]
    assert (list_matches(job="stock"), list_matches(file="<B>"), list_matches(file="%"), list_matches(job="'")) == (
        [3, 2],
        [6],
        [],
        [],
    )
    assert list_matches(since=last_date + timedelta(days=1)) == list_matches(until=first_date - timedelta(days=1)) == []


def test_load_page_shows_counts_and_changes(http):
    markup = fetch_page(http, "/loads/3")
    assert "Where 64 records went Loaded 3 Unchanged 58 Filtered 0 Rejected 3" in extract_text(markup)
    assert sorted(extract_table(markup, "Changes")) == [
        ["Inserted", "west", "1", "1", "new"],
        ["Updated", XSS_PAYLOAD, "1", "5 → 6", f"{XSS_PAYLOAD} → empty"],
        ["Updated", "north", "1", "1 → 100", "plain"],
    ]
    assert [row[0] for row in extract_table(fetch_page(http, "/loads/3", only="updated"), "Changes")] == ["Updated"] * 2
    assert extract_table(fetch_page(http, "/loads/5", only="deleted"), "Changes") == [["Deleted", "1", "x"]]
    pages = [
        extract_table(fetch_page(http, "/loads/2", page=number, path="invalid"), "Changes") for number in (1, 2, 99)
    ]
    assert (list(map(len, pages)), len({tuple(row) for row in pages[0] + pages[1]})) == ([50, 11, 11], 61)
    assert "It superseded load 4" in extract_text(fetch_page(http, "/loads/5"))
    assert "It was superseded by load 5" in extract_text(fetch_page(http, "/loads/4"))
    assert "This load changed nothing. All 1 records" in extract_text(fetch_page(http, "/loads/6"))


def test_rejects_are_grouped_and_highlighted(http):
    markup = fetch_page(http, "/loads/3")
    [(first_count, cause), (second_count, _)] = extract_table(markup, "Rejects by reason")
    assert (first_count, second_count, extract_highlights(markup)) == ("2", "1", ["=1+1", "@SUM(A1)"])
    assert cause.startswith("column qty: a value does not fit integer")
    assert "=cmd" in markup and "=cmd" not in (filtered_markup := fetch_page(http, "/loads/3", cause=cause))
    assert "2 rejected records with that reason" in filtered_markup
    assert extract_highlights(fetch_page(http, "/loads/1")) == ["2*X1"]


def test_reject_export_escapes_formulas(http, populated_site):
    response = http.get("/loads/3/rejects.csv")
    rows = list(csv.DictReader(io.StringIO(response.text)))
    assert response.headers["Content-Disposition"] == 'attachment; filename="rejects-3.csv"'
    assert [row["raw_escaped"] for row in rows] == ["south,1,=1+1,x", "south,2,@SUM(A1),x", "'=cmd,3,4"]
    with pytest.raises(UsageError, match="has no column raw"):
        populated_site.project.retry(corrected=populated_site.write_file("escaped.csv", response.content))
    assert [row["raw"] for row in csv.DictReader(io.StringIO(fetch_page(http, "/loads/1/rejects.csv")))] == [
        MALFORMED_LOG
    ]
    with zipfile.ZipFile(io.BytesIO(http.get("/loads/3/rejects.xlsx").content)) as workbook:
        sheet = workbook.read("xl/worksheets/sheet1.xml").decode()
    assert "<t>=cmd,3,4</t>" in sheet and "<f>" not in sheet


def test_search_by_partial_key(http, monkeypatch):
    def list_matches(**query):
        return [row[0] for row in extract_table(fetch_page(http, "/records", **query), "Records")]

    assert list_matches(q="r") == ["R1", "R2", "R3"]
    assert list_matches() == ["A1", XSS_PAYLOAD, "R3", "R2", "R1"]
    assert list_matches(job="stock", q="NORTH, 6") == [f"north · {item}" for item in (6, 16, 26, 36, 46, 56, 60)]
    assert http.get("/records?q=r2").headers["Location"] == "/records/trail?key=R2"
    assert "No record matches" in fetch_page(http, "/records", q="%")
    monkeypatch.setattr("trailhouse.web.queries.search.MAX_MATCHES", 2)
    assert list_matches(q="r") == ["R1", "R2"]
    assert list_matches(job="stock", q="nor") == ["north · 1", "north · 2"]  # One was updated, and one deleted.


def test_record_timeline_and_state_as_of(http):
    markup = fetch_page(http, "/records/trail", key="R1")
    assert "Modify by AMY 2024-03-13 10:00:00 · load 1 STATUS_CD Quoted → Won SUM_WIN_PROB 50 → 100" in extract_text(
        markup
    )
    assert [value for _, value in extract_table(markup, "SUM_WIN_PROB")] == ["10", "50", "100"]
    assert [
        extract_record_state(fetch_page(http, "/records/trail", key="R1", as_of=day))
        for day in ("", "2024-03-03", "2024-01-01")
    ] == [
        "STATUS_CD Won SUM_WIN_PROB 100",
        "STATUS_CD Quoted SUM_WIN_PROB 50",
        "Record R1 was not created until 2024-03-01 10:00:00.",
    ]
    markup = fetch_page(http, "/records/stock", key=["north", "1"])
    assert [extract_record_state(fetch_page(http, link)) for link in extract_links(markup) if "as_of" in link] == [
        "shop north item 1 qty 100 note plain",
        "shop north item 1 qty 1 note plain",
    ]
    assert {"/loads/2", "/loads/3"} <= set(extract_links(markup))
    assert (
        extract_record_state(fetch_page(http, "/records/stock", key=["north", "1"], as_of="2001-01-01"))
        == "stock held no such row then."
    )


def test_drill_down_matches_report_counts(http):
    for report, label, detail_label, column in (
        ("stages", "Stages", "Stays", 1),
        ("flows", "Flows", "Stays", 1),
        ("users", "Users", "Records", 2),
    ):
        markup = fetch_page(http, f"/pipeline/{report}", since="2024-03-02")
        detail_links = [
            link for link in extract_links(markup) if re.match("/pipeline/(stays|work)", link) and "open=" not in link
        ]
        counts = [int(row[column]) for row in extract_table(markup, label)]
        assert [len(extract_table(fetch_page(http, link), detail_label)) for link in detail_links] == counts and len(
            counts
        ) >= 3
    assert extract_table(fetch_page(http, "/pipeline/stays", stage="New", open="yes"), "Stays") == [
        ["R3", "2024-03-02 10:00:00", "U2", "–", "Still there", "29.0"],
        [XSS_PAYLOAD, "2024-03-30 10:00:00", XSS_PAYLOAD, "–", "Still there", "1.0"],
    ]
    assert [row[:2] for row in extract_table(fetch_page(http, "/pipeline/stalled"), "Stalled records")] == [
        ["R3", "New"]
    ]
    markup = fetch_page(http, "/pipeline", buscomp="Account", field="STATUS_CD")
    assert "no change of STATUS_CD here, so this shows Status." in markup and len(extract_table(markup, "Stages")) == 2


def test_feed_page_shows_request_status(http):
    markup = fetch_page(http, "/consumers")
    assert [row[1:5] for row in extract_table(markup, "Consumers")] == [
        ["stock", "Failed", "load 2", "1"],
        ["trail", "Behind", "nothing yet", "1"],
    ]
    requests = extract_table(markup, "Requests")
    assert [(row[0], row[2].split()[0], row[5] != "–", row[6] != "–", "so far" in row[7]) for row in requests] == [
        ("#3 stock", "Failed", True, False, True),
        ("#2 stock", "Acknowledged", True, True, False),
        ("#1 trail", "Waiting", False, False, True),
    ]
    assert (
        requests[0][2].endswith(XSS_PAYLOAD)
        and len(extract_table(fetch_page(http, "/consumers", job="trail"), "Requests")) == 1
    )


def test_invalid_urls_show_error_pages(http):
    for path, status, reason in (
        ("/loads/99", 404, "There is no load 99."),
        ("/loads/99/rejects.csv", 404, "There is no load 99."),
        (f"/loads/{10**30}", 400, "audit_sid: Input should be less"),
        ("/loads?status=invalid", 400, "status: Input should be 'loaded'"),
        ("/loads?since=03/04/2024", 400, "Write it as 2024-03-31"),
        ("/loads?file=%00", 400, "holds U+0000"),
        ("/records/stok?key=1", 404, "Did you mean stock?"),
        ("/records/notes?key=1", 404, "No job notes has loaded records that have a key."),
        ("/records/stock?key=north", 400, "The key of stock is shop, item."),
        ("/records/stock?key=north&key=x", 400, "cannot be 'x'"),
        ("/records/trail?key=R9", 404, "no history of a record with the key R9"),
        ("/pipeline?job=stock", 400, "stock is not a siebel job"),
        ("/pipeline?since=2024-02-02&until=2024-01-01", 400, "Swap them"),
    ):
        assert reason in extract_text(fetch_page(http, path, status)), path
    assert "There is no such page" in http.get("/nowhere", headers={"Accept": "text/html"}).text
    assert http.get("/nowhere").json() == {"detail": "Not Found"}


def test_decode_tolerates_converted_line_endings(duckdb_workspace):
    duckdb_workspace.configure(jobs=build_trail_job())
    with open_console_session(duckdb_workspace) as http:
        for value in ("a\nb", "a\r\nb", "a b "):
            submitted_log = (
                encode_log([FieldChange("NOTE", value, "x")]).replace("\r\n", "\n").replace("\n", "\r\n") + "\r\n"
            )
            assert extract_table(http.post("/decode", data={"log": submitted_log}).text, "Fields") == [
                ["NOTE", "column", "a b", "x"]
            ]
        assert extract_highlights(fetch_page(http, "/decode", log="2*C14*NOTE")) == [""]
        large_log = encode_log([FieldChange("NOTE", None, "東" * 100_000)])
        assert "(90,000 more characters)" in http.post("/decode", data={"log": large_log}).text
        assert "up to 200,000 characters" in http.post("/decode", data={"log": "x" * 200_001}).text


def test_pages_after_undo_prune_erase_and_drop(workspace):
    workspace.configure(jobs=build_trail_job() | {"stock": {"kind": "checksum", "files": "stock/*.csv", "key": ["id"]}})
    load_audit_rows(
        workspace,
        make_audit_event(1, A=("1", "2")),
        make_audit_event(None, A=("0", "1")),
        make_audit_event(2, "R1", "Delete"),
    )
    for number, rows in enumerate(("1,1\n2,1\n", "1,2\n2,1\n", "1,3\n")):
        workspace.write_file(f"stock/{number}.csv", f"id,qty\n{rows}")
        workspace.run("stock")
    with open_console_session(workspace) as http:
        assert extract_record_state(fetch_page(http, "/records/stock", key="2")) == "The row has been deleted."
        assert (
            "had been deleted" in extract_record_state(markup := fetch_page(http, "/records/trail", key="R1"))
            and "undated" in markup
        )
        assert extract_table(fetch_page(http, "/pipeline"), "Stages")[0][0] == "1"
        workspace.project.undo(4)
        assert "It undid load 4" in extract_text(fetch_page(http, "/loads/5"))
        assert "It was undone by load 5" in extract_text(fetch_page(http, "/loads/4"))
        workspace.project.prune("stock", keep=timedelta())
        assert "Its changes are gone" in fetch_page(http, "/loads/3")
        assert "has been pruned" in extract_record_state(
            fetch_page(http, "/records/stock", key="1", as_of="2001-01-01")
        )
        assert len(extract_table(fetch_page(http, "/pipeline"), "Stages")) == 2
        workspace.project.erase("trail", "R1")
        assert "No Siebel trail yet" in fetch_page(http, "/pipeline")
        workspace.execute("DROP TABLE stock CASCADE")
        assert "Its changes are gone" in fetch_page(http, "/loads/5")
        assert "has been dropped" in fetch_page(http, "/records/stock", 404, key="1")


def test_unresponsive_source_blocks_only_the_check(duckdb_workspace):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_source:
        url = f"postgresql://user@127.0.0.1:{unresponsive_source.getsockname()[1]}/db"
        duckdb_workspace.configure(sources={"crm": url}, jobs={"trail": {"kind": "siebel", "source": "crm"}}, retries=0)
        with open_console_session(duckdb_workspace) as http:
            assert "Checking the sources" in fetch_page(http, "/")
            with unresponsive_source.accept()[0]:
                assert "Checking the sources" in fetch_page(http, "/")
                unresponsive_source.close()
            assert "Check source crm" in wait_for_findings(http)
