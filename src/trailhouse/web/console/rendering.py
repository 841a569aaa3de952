"""Template rendering. Every value is HTML-escaped, and no template may disable that."""

from urllib.parse import quote, urlencode

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse

from trailhouse.version import __version__
from trailhouse.web.console import formatting
from trailhouse.web.console.state import get_console_state


def build_url(path: str, /, **parameters: object) -> str:
    """Return `path` with a query string of the `parameters` that are not None."""
    query = urlencode({name: value for name, value in parameters.items() if value is not None}, doseq=True)
    return f"{quote(path)}?{query}" if query else quote(path)


@jinja2.pass_context
def _build_current_url(context: jinja2.runtime.Context, /, **overrides: object) -> str:
    """Return the URL of the current request, with `overrides` applied to its query parameters."""
    request: Request = context["request"]
    parameters = {name: request.query_params.getlist(name) for name in request.query_params}
    return build_url(request.scope["path"], **(parameters | overrides))


_environment = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.globals |= {"build_url": build_url, "build_current_url": _build_current_url, "version": __version__}
_environment.filters |= formatting.FILTERS


def compile_templates() -> None:
    """Compile all templates in advance, so that the first request is not delayed."""
    for name in _environment.list_templates():
        _environment.get_template(name)


def render_page(request: Request, template_name: str, status_code: int = 200, /, **variables: object) -> Response:
    """Render `<template_name>.html` with `variables`, `request` and `project_name`."""
    template = _environment.get_template(f"{template_name}.html")
    project_name = get_console_state(request).project.directory.name
    return HTMLResponse(template.render(variables, request=request, project_name=project_name), status_code)
