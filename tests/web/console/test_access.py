"""Console authentication."""

import re

from fastapi.routing import APIRoute

from tests.feed.support import configure_feed_jobs, create_http_client, load_table_snapshot, run_service
from trailhouse.web.console import access, pages

PUBLIC_PATHS = {"/login", "/join"}


def test_pages_require_session_and_reject_feed_token(duckdb_workspace):
    token = configure_feed_jobs(duckdb_workspace).add_consumer("bi", ["stock"])
    load_table_snapshot(duckdb_workspace, "1,10")
    modules = [module for module in vars(pages).values() if hasattr(module, "router")]
    routes = [route for module in modules for route in module.router.routes if isinstance(route, APIRoute)]
    endpoints = {(method, re.sub("{.*?}", "1", route.path)) for route in routes for method in route.methods}
    assert len(endpoints) > 12
    with (
        run_service(duckdb_workspace) as service,
        create_http_client(service.url, token) as consumer,
        create_http_client(service.url) as browser,
    ):
        assert consumer.get(f"/login?code={token}").status_code == 401
        consumer.cookies.set(f"trailhouse-{service.url.rpartition(':')[2]}", token)
        for method, path in endpoints | {("GET", "/invite"), ("POST", "/invite"), ("POST", "/logout")}:
            response = consumer.request(method, path)
            assert path in PUBLIC_PATHS or (response.status_code, "stock" in response.text) == (401, False), path
            assert response.headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
            assert (response.headers["Cache-Control"], response.headers["Referrer-Policy"]) == (
                "no-store",
                "no-referrer",
            )
        browser.get(service.create_login_link())
        [session] = browser.cookies.values()
        assert [browser.get(path).status_code for path in ("/loads", "/feed/stock/pull")] == [200, 401]
        assert browser.get("/feed/stock/pull", headers={"Authorization": f"Bearer {session}"}).status_code == 401
        # A request to this address under another host name, as in DNS rebinding, has no session cookie.
        assert consumer.get("/loads", headers={"Host": "other.example"}).status_code == 401


def test_login_link_is_single_use_and_can_be_reissued(duckdb_workspace):
    configure_feed_jobs(duckdb_workspace)
    printed_links = []
    with (
        run_service(duckdb_workspace, show_link=printed_links.append) as service,
        create_http_client(service.url) as first_client,
        create_http_client(service.url) as second_client,
    ):
        link = service.create_login_link()
        cookie = first_client.get(link).headers["Set-Cookie"]
        assert re.fullmatch(r"trailhouse-\d+=\w{48}; HttpOnly; Max-Age=604800; Path=/; SameSite=lax", cookie)
        assert first_client.get(link).headers["Location"] == "/"
        assert "used already" in second_client.get(link).text and not second_client.cookies
        bodies = [second_client.post("/login").text for _ in range(3)]
        assert len(printed_links) == 1 and printed_links[0].partition("=")[2] not in "".join(bodies)
        assert (
            "; Secure"
            in second_client.get(printed_links[0], headers={"X-Forwarded-Proto": "https"}).headers["Set-Cookie"]
        )

        assert first_client.post("/logout", headers={"Sec-Fetch-Site": "same-site"}).status_code == 403
        assert first_client.get("/decode").status_code == 200
        first_client.post("/logout")
        assert (
            not first_client.cookies
            and first_client.get("/decode", headers={"Cookie": cookie.partition(";")[0]}).status_code == 401
        )


def test_codes_and_sessions_expire():
    now = [0.0]
    access_control = access.AccessControl(lambda: now[0])
    session, unused_code = (
        access_control.redeem_code(access_control.codes.issue_secret()),
        access_control.codes.issue_secret(),
    )
    assert not access_control.sessions.is_valid(unused_code)
    now[0] = access.CODE_LIFETIME.total_seconds()
    assert access_control.redeem_code(unused_code) is None and access_control.sessions.is_valid(session)
    now[0] = access.SESSION_LIFETIME.total_seconds()
    assert not access_control.sessions.is_valid(session)
    codes = [access_control.codes.issue_secret() for _ in range(access.MAX_HELD + 1)]
    assert list(map(access_control.codes.is_valid, codes[:2])) == [False, True]
