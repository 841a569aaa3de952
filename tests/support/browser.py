"""Playwright with the locally installed Chromium. No browser is downloaded."""

import os
import shutil
import sys
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

_EXECUTABLE_NAMES = ("chromium", "chromium-browser", "google-chrome")
_OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


def find_chromium():
    return os.environ.get("TRAILHOUSE_CHROMIUM") or next(filter(None, map(shutil.which, _EXECUTABLE_NAMES)), None)


@contextmanager
def launch_chromium():
    path = find_chromium()
    assert path, "Install Chromium, or set TRAILHOUSE_CHROMIUM to its executable."
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_OFFLINE_FLAGS) as browser,
    ):
        yield browser


if __name__ == "__main__":
    sys.exit(0 if find_chromium() else 1)
