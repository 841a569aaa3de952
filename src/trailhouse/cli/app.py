"""The Typer application: the root command, and the registry of subcommands."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, override

import typer
from typer.core import TyperGroup

from trailhouse.cli import logs, options
from trailhouse.cli.smartloader import SmartLoaderCommand
from trailhouse.core.errors import UsageError
from trailhouse.core.redaction import redact_secrets
from trailhouse.version import __version__
lazy from trailhouse.cli.commands.check import check_jobs
lazy from trailhouse.cli.commands.decode import decode_logs
lazy from trailhouse.cli.commands.demo import run_demo
lazy from trailhouse.cli.commands.feed import feed_group
lazy from trailhouse.cli.commands.init import init_project
lazy from trailhouse.cli.commands.load import load_files
lazy from trailhouse.cli.commands.prune import prune_history
lazy from trailhouse.cli.commands.queries import list_loads, list_rejects, run_query, show_history
lazy from trailhouse.cli.commands.repair import erase_record, undo_load
lazy from trailhouse.cli.commands.report import show_report
lazy from trailhouse.cli.commands.run import run_jobs
lazy from trailhouse.cli.commands.schema import print_schema
lazy from trailhouse.cli.commands.serve import run_server
lazy from trailhouse.cli.commands.triggers import manage_triggers
lazy from trailhouse.cli.commands.verify import verify_jobs

# In the order of the help. The lambdas defer each import until its command is registered.
COMMANDS: dict[str, Callable[[], Callable[..., None] | typer.Typer]] = {
    "demo": lambda: run_demo,
    "init": lambda: init_project,
    "triggers": lambda: manage_triggers,
    "run": lambda: run_jobs,
    "load": lambda: load_files,
    "decode": lambda: decode_logs,
    "loads": lambda: list_loads,
    "rejects": lambda: list_rejects,
    "sql": lambda: run_query,
    "history": lambda: show_history,
    "report": lambda: show_report,
    "verify": lambda: verify_jobs,
    "check": lambda: check_jobs,
    "undo": lambda: undo_load,
    "erase": lambda: erase_record,
    "prune": lambda: prune_history,
    "serve": lambda: run_server,
    "feed": lambda: feed_group,
    "schema": lambda: print_schema,
}
_COMMAND_CLASSES = {"load": SmartLoaderCommand}


def create_application(command_names: Iterable[str] = COMMANDS) -> typer.Typer:
    """Create the application with the subcommands in `command_names`. Only their modules are imported."""
    # Plain help renders twice as fast as Rich's, and plain tracebacks show no local variables.
    app = typer.Typer(cls=_RootGroup, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.callback(context_settings={"help_option_names": ["-h", "--help"]})(_store_root_options)
    for name in command_names:
        command = COMMANDS[name]()
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name, cls=_COMMAND_CLASSES.get(name))(command)
    return app


class _RootGroup(TyperGroup):
    """The root command. It adds `--log-level` to every command, and redacts usage errors."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        logs.add_log_level_option(self)

    @override
    def invoke(self, ctx: Any) -> Any:
        with _redact_parser_errors():
            return super().invoke(ctx)

    @override
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        first_argument = args[0].partition("=")[0] if args else ""
        root_option_names = {name for option in self.get_params(ctx) for name in option.opts}
        is_misplaced_option = first_argument.startswith("--") and first_argument not in root_option_names
        if is_misplaced_option and not ctx.resilient_parsing:
            raise UsageError(
                f"Specify a command before {first_argument}, as in: trailhouse loads --format csv. "
                "Use --help to list the commands."
            )
        with _redact_parser_errors():
            return super().parse_args(ctx, args)


@contextmanager
def _redact_parser_errors() -> Iterator[None]:
    """Redact the usage errors that Typer prints itself, because they quote the invalid argument."""
    try:
        yield
    except typer.TyperException as error:
        error.message = redact_secrets(error.message)
        raise


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"trailhouse {__version__}")
        raise typer.Exit


def _store_root_options(
    project_file: options.ProjectFile = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Load the change trails of enterprise systems into a warehouse that keeps the history of every row.

    Exit codes: 0 success; 1 a job failed; 2 invalid usage or project file; 3 committed, but some rows were rejected.
    """
    options.root_options.project_file = project_file
