"""The pages in Chromium. Any dialog, script error, CSP violation or request to another host fails a test."""

import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.feed.support import run_service
from tests.siebel.marts.support import build_trail_job
from tests.support.browser import launch_chromium
from tests.support.harness import ProjectHarness
from tests.web.console.support import MALFORMED_LOG, XSS_PAYLOAD, populate_project
from trailhouse import FieldChange
from trailhouse.siebel.encoder import encode_log

PATHS_WITH_PAYLOAD = [
    "/",
    "/loads/1",
    "/loads/3",
    "/records",
    f"/records/trail?key={quote(XSS_PAYLOAD)}",
    f"/records/stock?key={quote(XSS_PAYLOAD)}&key=1",
    "/pipeline",
    "/pipeline/flows",
    "/pipeline/users",
    f"/pipeline/stays?stage={quote(XSS_PAYLOAD)}",
    f"/pipeline/work?user={quote(XSS_PAYLOAD)}",
    "/consumers",
    f"/decode?log={quote(encode_log([FieldChange(XSS_PAYLOAD, XSS_PAYLOAD, XSS_PAYLOAD)]))}",
]
OTHER_PATHS = [f"/loads?file={quote(XSS_PAYLOAD)}", "/loads?job=stock", "/pipeline/stalled"]
CHARTS_READY_SCRIPT = """() => [...document.querySelectorAll("canvas")].every((canvas) =>
    window.Chart?.getChart(canvas)?.getDatasetMeta(0).data.length > 0)"""
PAGE_METRICS_SCRIPT = """() => ({
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
    injected: document.querySelectorAll("main img, main b, main script").length,
    unlabelled: [...document.querySelectorAll("input:not([type=hidden]), select, textarea")]
        .filter((input) => !input.labels.length).length,
    isDark: Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]) < 128,
})"""

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    directory = tmp_path_factory.mktemp("workspace")
    workspace = ProjectHarness("duckdb", directory / "warehouse.duckdb", directory)
    populate_project(workspace)
    with run_service(workspace) as service:
        yield service


@contextmanager
def open_page(browser, service, link=None, ignored_message="no such message", **options):
    errors = []
    with browser.new_context(base_url=service.url, **options) as context:
        page = context.new_page()
        page.on("console", lambda message: ignored_message in message.text or errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(service.url) or errors.append(request.url))
        page.goto(link or service.create_login_link())
        yield page
    assert errors == []


def wait_for_charts(page):
    page.wait_for_load_state()
    while not page.evaluate(CHARTS_READY_SCRIPT):
        page.wait_for_timeout(20)


def focus_with_tab(page, target):
    for _ in range(60):
        page.keyboard.press("Tab")
        if target.evaluate("(element) => element === document.activeElement"):
            return
    pytest.fail(f"The keyboard does not reach {target}")


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 340)])
def test_pages_fit_viewport_and_escape_markup(browser, service, scheme, width):
    with open_page(browser, service, color_scheme=scheme, viewport={"width": width, "height": 700}) as page:
        for path in PATHS_WITH_PAYLOAD + OTHER_PATHS:
            assert page.goto(path).status == 200
            if path in PATHS_WITH_PAYLOAD:
                expect(page.locator("main")).to_contain_text(XSS_PAYLOAD)
            wait_for_charts(page)
            assert page.evaluate(PAGE_METRICS_SCRIPT) == {
                "overflow": 0,
                "injected": 0,
                "unlabelled": 0,
                "isDark": scheme == "dark",
            }, path


def test_keyboard_navigation_to_rejects(browser, service):
    with open_page(browser, service) as page:
        assert (page.url, page.evaluate("document.cookie")) == (f"{service.url}/", "")
        focus_with_tab(page, page.get_by_role("link", name="Loads", exact=True))
        page.keyboard.press("Enter")
        page.wait_for_url("**/loads")
        focus_with_tab(page, page.get_by_label("Status"))
        page.keyboard.type("With")
        focus_with_tab(page, page.get_by_label("File"))
        page.keyboard.type("stock\n")
        page.wait_for_url("**status=rejects*")
        focus_with_tab(page, page.get_by_role("link", name="Load 3"))
        page.keyboard.press("Enter")
        expect(page.locator("mark")).to_have_text(["=1+1", "@SUM(A1)"])
        focus_with_tab(page, page.get_by_role("link", name="Download xlsx"))
        with page.expect_download() as download:
            page.keyboard.press("Enter")
        assert download.value.suggested_filename == "rejects-3.xlsx"


def test_record_as_of_and_log_decoding(browser, service):
    with open_page(browser, service) as page:
        page.goto("/records")
        page.get_by_label("Key").fill("r1")
        page.keyboard.press("Enter")
        page.get_by_label("At the end of a day").fill("2024-03-04")
        page.get_by_role("button", name="Show").click()
        expect(page.locator("#state dd")).to_have_text(["Quoted", "50"])
        wait_for_charts(page)
        points = page.evaluate("Chart.getChart(document.querySelector('canvas')).data.datasets[0].data")
        assert [point["y"] for point in points] == [10, 50, 100, 100]
        page.locator("#timeline").get_by_role("link", name="load 1").first.click()
        expect(page.locator("h1")).to_contain_text("Load 1")

        page.goto("/decode")
        for log, selector, expected_text in (
            (encode_log([FieldChange("NOTE", "a\nb", "c")]), "ins, td", "a b"),
            (MALFORMED_LOG, "mark", "2*X1"),
        ):
            page.get_by_label("A Siebel audit log").fill(log)
            page.get_by_role("button", name="Decode").click()
            expect(page.locator(selector)).to_contain_text([expected_text])


def test_chart_drill_down_and_invitation(browser, service):
    with open_page(browser, service) as page:
        page.goto("/pipeline")
        wait_for_charts(page)
        bar = page.evaluate(
            "Chart.getChart(document.querySelector('canvas')).getDatasetMeta(0).data[0].getCenterPoint()"
        )
        page.locator("canvas").click(position=bar)
        expect(page.locator("h2")).to_have_text("In New")
        page.get_by_label("Component").select_option("Account")
        page.get_by_role("button", name="Show").click()
        expect(page.locator("tbody th")).to_have_text(["Fresh", "Active"])
        assert "field=" not in page.url

        page.get_by_role("link", name="Invite").click()
        page.get_by_role("button", name="Make a link").click()
        link = page.get_by_label("The link").input_value()
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("h1")).to_have_text("Sign in")
        for _ in ("a link preview, which must not redeem the code", "the invited user"):
            page.goto(link)
        page.get_by_role("button", name="Open the console").click()
        expect(page.locator("h1")).to_have_text("Overview")


def test_empty_and_busy_states(browser, duckdb_workspace):
    duckdb_workspace.configure(jobs=build_trail_job(), lock_timeout="100ms")
    paths = ["/", "/loads", "/records", "/pipeline", "/consumers"]
    with run_service(duckdb_workspace) as service, open_page(browser, service, ignored_message="status of 503") as page:

        def assert_page_texts(*texts):
            for path, text in zip(paths, texts, strict=True):
                page.goto(path)
                expect(page.locator("main")).to_contain_text(text)

        assert_page_texts(*["Nothing has been loaded yet"] * 5)
        duckdb_workspace.project.load(duckdb_workspace.write_file("a.csv", "a\n1\n"), table="plain")
        assert_page_texts(
            "not in the project file", "a.csv", "No job has a key", "No Siebel trail yet", "No consumers yet"
        )
        lock_script = (
            f"import duckdb; connection = duckdb.connect({duckdb_workspace.location!r}); print(flush=True); input()"
        )
        with subprocess.Popen(
            [sys.executable, "-c", lock_script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as lock_holder:
            lock_holder.stdout.readline()
            assert_page_texts(*["The warehouse is busy"] * 5)
            lock_holder.communicate(b"\n")
        expect(page.locator("main")).to_contain_text("No consumers yet")
