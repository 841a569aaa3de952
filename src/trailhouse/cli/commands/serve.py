"""The `serve` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from trailhouse.cli import options
from trailhouse.cli.shutdown import stop_on_interrupt
from trailhouse.cli.terminal import print_message
from trailhouse.core.errors import require_extra
lazy from trailhouse.web.server import Service


def run_server(
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on; 0 selects a free one.")] = 8642,
    certificate: Annotated[Path | None, Option(metavar="FILE", help="Serve HTTPS with this PEM certificate.")] = None,
    key: Annotated[
        Path | None, Option(metavar="FILE", help="The certificate's private key, if it is in a separate file.")
    ] = None,
    project_file: options.ProjectFile = None,
    warehouse: options.Warehouse = None,
) -> None:
    """Serve the web console, and the feed over HTTP."""
    with require_extra("serve"):
        service_class = Service  # The first use resolves the lazy import.
    project = options.open_project(project_file, warehouse)
    if not project.has_file and not warehouse:
        # This is probably the wrong directory. The query raises an error unless the default warehouse exists.
        project.loads(limit=0)
    service = service_class(project, host, port, certificate, key, _print_login_link)
    print_message(f"Serving the feed at {service.url} (described at /openapi.json). Stop with Ctrl-C.")
    _print_login_link(service.create_login_link())
    if service.is_exposed:
        print_message("Tokens, sessions and rows cross the network unencrypted. Use --certificate, or a TLS proxy.")
    with stop_on_interrupt():
        service.run()


def _print_login_link(link: str) -> None:
    print_message(f"Open the console with this link. It works once, and expires after an hour: {link}")
