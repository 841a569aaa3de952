"""Registration of the console with the application."""

import mimetypes
from collections.abc import Callable
from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from trailhouse.project import Project
from trailhouse.web.console.access import AccessControl
from trailhouse.web.console.pages import decode, feed, loads, login, overview, pipeline, records
from trailhouse.web.console.rendering import compile_templates
from trailhouse.web.console.routing import handle_not_found
from trailhouse.web.console.state import ConsoleState


def install_console(
    app: FastAPI, project: Project, access: AccessControl, print_login_link: Callable[[], object]
) -> None:
    """Add the console's state, pages and static files to `app`."""
    compile_templates()
    app.state.console = ConsoleState(project, access, print_login_link)
    for page_module in (login, overview, loads, records, pipeline, feed, decode):
        app.include_router(page_module.router)
    # The Windows registry may map these extensions to text/plain, which browsers refuse for scripts and styles.
    mimetypes.add_type("text/javascript", ".js")
    mimetypes.add_type("text/css", ".css")
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app.add_exception_handler(404, handle_not_found)
