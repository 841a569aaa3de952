"""The state that the console's pages share."""

import math
import time
from collections.abc import Callable
from datetime import timedelta

from fastapi import Request

from trailhouse.config import Config
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.project import Project
from trailhouse.web.console.access import AccessControl
from trailhouse.web.console.checker import BackgroundChecker
from trailhouse.web.queries.common import open_readonly_warehouse
from trailhouse.web.queries.report_cache import ReportCache
from trailhouse.web.workers import WorkerPool

# Shorter than the feed's timeout: an interactive user is better served by a prompt "busy" page.
_WAIT_TIMEOUT = timedelta(seconds=2)
_LOGIN_LINK_INTERVAL_SECONDS = 10


class ConsoleState:
    """The console's services, stored as `app.state.console`."""

    def __init__(self, project: Project, access: AccessControl, print_login_link: Callable[[], object]) -> None:
        self.project = project
        self.access = access
        self.checker = BackgroundChecker(project)
        self.report_cache = ReportCache()
        self.workers = WorkerPool(project.config, _WAIT_TIMEOUT)
        self._print_login_link = print_login_link
        self._link_printed_at = -math.inf

    async def run_query[T](self, query: Callable[[Warehouse], T]) -> T:
        """Call `query` on a worker thread, with a read-only connection to the warehouse."""

        def connect_and_query(config: Config) -> T:
            with open_readonly_warehouse(config, self.project.directory) as warehouse:
                return query(warehouse)

        return await self.workers.run_in_thread(connect_and_query)

    def print_login_link(self) -> None:
        """Print a new sign-in link on the server. This is rate-limited, since anonymous users can request it."""
        now = time.monotonic()
        if now - self._link_printed_at >= _LOGIN_LINK_INTERVAL_SECONDS:
            self._link_printed_at = now
            self._print_login_link()


def get_console_state(request: Request) -> ConsoleState:
    state: ConsoleState = request.app.state.console
    return state
