"""The HTTP client sends the token only to the server's URL, and verifies that server's certificate."""

import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.feed.support import configure_feed_jobs, serve_feed
from trailhouse import TrailhouseError
from trailhouse.feed import Server


def test_client_follows_no_redirect_and_uses_no_proxy(monkeypatch):
    requested_paths = []

    class RedirectHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            self.send_response(307)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), RedirectHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        # A request through a proxy would arrive with an absolute URL as its path.
        monkeypatch.setenv("http_proxy", url)
        monkeypatch.delenv("no_proxy", raising=False)
        monkeypatch.delenv("NO_PROXY", raising=False)
        try:
            with pytest.raises(TrailhouseError, match="responded with 307"):
                Server(url, "th_" + "0" * 64).requests()
        finally:
            server.shutdown()
    assert requested_paths == ["/feed/requests?format=arrow"]


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl creates the certificate")
def test_client_trusts_the_certificates_in_ssl_cert_file(duckdb_workspace, tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=feed -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    token = configure_feed_jobs(duckdb_workspace).add_consumer("bi", ["stock"])
    with serve_feed(duckdb_workspace, certificate=certificate, key=key) as url:
        with pytest.raises(TrailhouseError, match="CERTIFICATE_VERIFY_FAILED"):
            Server(url, token).requests()
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert len(Server(url, token).requests()) == 0
