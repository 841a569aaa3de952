"""A project that has data for every page, a signed-in client, and helpers that parse pages."""

import html
import re
from contextlib import contextmanager, suppress

from tests.feed.support import create_http_client, run_service
from tests.siebel.marts.support import build_trail_job, load_audit_rows, make_audit_event
from tests.support.trail import make_audit_row
from trailhouse import RunError

# Unescaped, this would terminate an attribute with either kind of quotes, a script and a textarea.
XSS_PAYLOAD = """<img src=x onerror=alert(1)>"'></script></textarea>{{7*7}}"""
MALFORMED_LOG = "2*C14*NOTE2*X1<b>bold</b>"


def build_opportunity_events(record_id, user, *transitions):
    rows, previous = [], (None, None)
    for day, stage, probability in transitions:
        fields = {"STATUS_CD": (previous[0], stage), "SUM_WIN_PROB": (previous[1], probability)}
        rows.append(make_audit_event(day, record_id, "Modify" if previous[0] else "New Record", user, **fields))
        previous = stage, probability
    return rows


def quote_csv_field(text):
    return '"' + text.replace('"', '""') + '"'


def populate_project(workspace):
    """Return the token of consumer bi, after loads 1 (trail), 2 and 3 (stock), 4, 5 (supersedes 4) and 6 (fails)."""
    stock = {"kind": "checksum", "files": "stock/*.csv", "key": ["shop", "item"], "columns": {"qty": "integer"}}
    notes = {"kind": "file", "files": "notes/*.csv", "columns": {"n": "integer"}}
    workspace.configure(
        jobs=build_trail_job() | {"stock": stock, "notes": notes, "idle": {"kind": "file", "files": "*.tsv"}}
    )
    workspace.execute("CREATE TABLE s_user AS SELECT 'U1' AS row_id, 'AMY' AS login")
    load_audit_rows(
        workspace,
        *build_opportunity_events("R1", "U1", (1, "New", "10"), (3, "Quoted", "50"), (13, "Won", "100")),
        *build_opportunity_events("R2", "U1", (1, "New", "10"), (5, "Quoted", "50"), (25, XSS_PAYLOAD, "0")),
        *build_opportunity_events("R3", "U2", (2, "New", "10")),
        *build_opportunity_events(
            XSS_PAYLOAD, XSS_PAYLOAD, (2, "New", "10"), (4, XSS_PAYLOAD, "20"), (30, "New", "10")
        ),
        make_audit_event(31, XSS_PAYLOAD, **{XSS_PAYLOAD: ("1", "2")}),
        make_audit_event(7, "A1", Status=("Fresh", "Active")) | {"BUSCOMP_NAME": "Account"},
        make_audit_row("BAD", ITEM_IDEN_NUM=0, TBL_NAME="S_OPTY", AUDIT_LOG=MALFORMED_LOG),
    )
    initial_rows = [f"north,{n},{n},plain" for n in range(1, 61)]
    workspace.write_file(
        "stock/1.csv",
        "\n".join(
            [
                "shop,item,qty,note",
                *initial_rows,
                f"{quote_csv_field(XSS_PAYLOAD)},1,5,{quote_csv_field(XSS_PAYLOAD)}",
                "",
            ]
        ),
    )
    workspace.run("stock")
    changed_rows = [
        "north,1,100,plain",
        *initial_rows[2:],
        f"{quote_csv_field(XSS_PAYLOAD)},1,6,",
        "south,1,=1+1,x",
        "south,2,@SUM(A1),x",
    ]
    workspace.write_file(
        "stock/2.csv", "\n".join(["shop,item,qty,note", *changed_rows, "=cmd,3,4", "west,1,1,new", ""])
    )
    workspace.run("stock")
    for name, value in (("a", "1"), ("a", "22"), ("<b>", quote_csv_field(XSS_PAYLOAD))):
        workspace.write_file(f"notes/{name}.csv", f"n,text\n{value},x\n")
        with suppress(RunError):
            workspace.run("notes")
    feed = workspace.project.feed
    token = feed.add_consumer("bi", ["stock", "trail"])
    feed.pull("stock", "bi")
    feed.ack("stock", "bi", through=2)
    feed.ack("stock", "bi", through=3, failed=True, message=XSS_PAYLOAD)
    return token


@contextmanager
def open_console_session(workspace):
    with run_service(workspace) as service, create_http_client(service.url) as http:
        assert http.get(service.create_login_link()).status_code == 303
        yield http


def extract_text(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def fetch_page(http, path, status=200, /, **query):
    response = http.get(path, params=query or None)
    assert response.status_code == status, extract_text(response.text)
    return response.text


def extract_table(markup, label):
    """Return the text of each cell in the table with the ARIA `label`."""
    body = re.search(rf'aria-label="{label}".*?<tbody>(.*?)</tbody>', markup, re.DOTALL)[1]
    return [
        list(map(extract_text, re.findall("<t[dh].*?</t[dh]>", row, re.DOTALL))) for row in body.split("</tr>")[:-1]
    ]


def extract_links(markup):
    return [html.unescape(href).partition("#")[0] for href in re.findall('<a [^>]*href="(/[^"]*)"', markup)]


def extract_highlights(markup):
    return [html.unescape(text) for text in re.findall("<mark>(.*?)</mark>", markup)]
