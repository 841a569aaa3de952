"""The reference pages cover every command, setting, column and limit, and all links resolve."""

import importlib
import re
from pathlib import Path

import pytest
import typer

import trailhouse
from tests.docs.pages import MANUAL_PAGES, REPOSITORY_ROOT, extract_code_blocks, read_page
from tests.support import trail
from trailhouse.cli import create_application
from trailhouse.config import Config
from trailhouse.jobs.registry import get_config_models
from trailhouse.project import Project

PACKAGE_DIRECTORY = Path(trailhouse.__file__).parent

# The limits that users can reach: the constant, the page that states it, and the phrase with its value.
DOCUMENTED_LIMITS = {
    "config.jobs.MAX_JOB_NAME": ("project-file.md", "{} letters"),
    "config.project_file.MAX_BYTES": ("project-file.md", "| The project file | {},"),
    "config.project_file.MAX_DEPTH": ("project-file.md", "{} levels"),
    "config.project_file.MAX_NODES": ("project-file.md", "{} values"),
    "core.column_types.MAX_DIGITS": ("project-file.md", "{} digits"),
    "core.identifiers.MAX_NAME_BYTES": ("project-file.md", "{} bytes"),
    "files.formats.excel_sheets.MAX_WORKBOOK_BYTES": ("file-formats.md", "| A workbook, unpacked | {},"),
    "files.formats.framing.MAX_RECORD_BYTES": ("file-formats.md", "| A record of a text file | {} |"),
    "files.formats.header.MAX_COLUMNS": ("file-formats.md", "| Columns | {} |"),
    "jobs.file.records.MAX_KEY_BYTES": ("files.md", "or one of over {} bytes"),
    "warehouse.feed_requests.MAX_MESSAGE_LENGTH": ("feed.md", "may have {} characters"),
    "web.app.MAX_BODY_BYTES": ("feed.md", "The body is over {}."),
    "web.console.access.MAX_HELD": ("console.md", "{} of each"),
    "web.console.charts.MAX_BARS": ("console.md", "{} stages or users"),
    "web.console.charts.MAX_FLOWS": ("console.md", "{} flows"),
    "web.console.formatting.MAX_CHARACTERS": ("console.md", "| A value | {} characters"),
    "web.console.pages.decode.MAX_CHARACTERS": ("console.md", "| A pasted log | {} characters"),
    "web.console.pages.decode.MAX_FIELDS": ("console.md", "its first {} fields"),
    "web.feed.MAX_WAIT_SECONDS": ("feed.md", "waits up to {} s"),
    "web.queries.pagination.MAX_PAGE": ("console.md", "| A list | {} pages"),
    "web.queries.record_history.MAX_POINTS": ("console.md", "their last {} values"),
    "web.queries.record_history.MAX_SERIES": ("console.md", "{} fields of a record"),
    "web.queries.rejects.MAX_GROUPS": ("console.md", "The commonest {};"),
    "web.queries.search.MAX_MATCHES": ("console.md", "{} matches"),
    "web.server.MAX_CONNECTIONS": ("feed.md", "accepts {} connections"),
}
# Tuning parameters. Exceeding one changes how the work is split, and refuses nothing.
INTERNAL_THRESHOLDS = {
    "MAX_BROADCAST_CANDIDATES",
    "MAX_FIXED_NOTATION_SCALE",
    "MAX_HOLD_SECONDS",
    "MAX_IN_LIST_ITEMS",
    "MAX_IN_MEMORY_BYTES",
    "MAX_LISTED_DAYS",
    "MAX_PARTITION_IDS",
    "MAX_PLANNED_IN_LIST_SIZE",
    "MAX_PREFETCH_BYTES",
    "MAX_QUOTED_CHARACTERS",
    "MAX_RANGES",
    "MAX_ROWS_PER_FETCH",
    "MAX_SEGMENT_BYTES",
    "MAX_SEGMENT_RECORDS",
}


def iter_commands(group, parent_words=()):
    """Yield the words and the command object of each leaf command under `group`."""
    for name, command in group.commands.items():
        words = (*parent_words, name)
        if hasattr(command, "commands"):
            yield from iter_commands(command, words)
        else:
            yield words, command


def list_anchors(page):
    headings = re.findall("#+ (.*)", page.read_text("utf-8"))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def find_limit_constants():
    """Return the dotted path, below the package, of each public constant that is named MAX_*."""
    return {
        ".".join([*path.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts, name])
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        for targets in re.findall(r"^([A-Z_, ]+) = ", path.read_text("utf-8"), re.MULTILINE)
        for name in re.findall(r"\bMAX_\w+", targets)
        if name not in INTERNAL_THRESHOLDS
    }


def format_limit(value):
    if value % 1024:
        return f"{value:,}"
    if value < 1 << 20:
        return f"{value >> 10} KiB"
    return f"{value >> 20} MiB"


def test_commands_and_options_are_documented():
    reference = read_page("commands.md")
    expected = set()
    for words, command in iter_commands(typer.main.get_command(create_application())):
        expected.add(f"`{' '.join(words)}")
        expected |= {name for option in command.params for name in option.opts if name.startswith("--")}
    assert [name for name in sorted(expected) if not re.search(rf"{name}(?![\w-])", reference)] == []


def test_settings_are_documented():
    reference = read_page("project-file.md")
    keys = {key for model in (Config, *get_config_models().values()) for key in model.model_fields}
    assert [key for key in sorted(keys) if f"`{key}`" not in reference] == []


def test_public_functions_are_documented():
    names = [name for name in (*trailhouse.__all__, *vars(Project)) if name[0].islower()]
    assert [name for name in names if f"`{name}`" not in read_page("commands.md")] == []


def test_managed_tables_and_columns_are_documented(duckdb_workspace):
    trail.configure_trail_export_job(duckdb_workspace)
    duckdb_workspace.write_file("exports/a.csv", trail.build_csv_export(trail.make_audit_row("A")))
    duckdb_workspace.project.run()
    reference = "".join(map(read_page, ["warehouse.md", "feed.md", "siebel.md", "siebel-star.md"]))
    for prefix, first, last in re.findall(r"`(\w+_)(\d)` to `\1(\d)`", reference):
        reference += "".join(f"`{prefix}{number}`" for number in range(int(first), int(last)))
    columns = duckdb_workspace.fetch_rows(
        "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'main'"
    )
    names = {name for table, column in columns for name in (re.sub("^trail", "T", table), column)}
    assert len(names) > 100
    assert [name for name in sorted(names) if not re.search(f"`{name}`|## {name}", reference)] == []


def test_limits_are_documented_with_their_values():
    assert find_limit_constants() == set(DOCUMENTED_LIMITS)
    for constant, (page, phrase) in DOCUMENTED_LIMITS.items():
        module, _, name = constant.rpartition(".")
        value = getattr(importlib.import_module(f"trailhouse.{module}"), name)
        assert phrase.format(format_limit(value)) in " ".join(read_page(page).split()), constant


def test_architecture_guide_names_every_package_and_only_existing_paths():
    paths = set(re.findall(r"`([a-z_/]+(?:/|\.py))`", read_page("architecture.md")))
    missing = [
        path for path in paths if not (PACKAGE_DIRECTORY / path).exists() and not (REPOSITORY_ROOT / path).exists()
    ]
    assert missing == []
    packages = {path.parent.name for path in PACKAGE_DIRECTORY.glob("*/__init__.py")}
    assert packages - {path.partition("/")[0] for path in paths} == set()


def test_readme_lists_every_page():
    readme, *pages = MANUAL_PAGES
    assert [page.name for page in pages if f"(docs/{page.name})" not in readme.read_text("utf-8")] == []


def test_links_resolve():
    for page in MANUAL_PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            linked_page = page.parent / target if target else page
            assert linked_page.exists(), (page.name, target)
            assert not anchor or anchor in list_anchors(linked_page), (page.name, target, anchor)


@pytest.mark.parametrize("page", MANUAL_PAGES, ids=lambda page: page.name)
def test_project_file_examples_are_valid(page, tmp_path, monkeypatch):
    for example in filter(re.compile(r"^jobs:", re.MULTILINE).search, extract_code_blocks(page, "yaml")):
        for name in re.findall(r"\$\{(\w+)\}", example):
            monkeypatch.setenv(name, "sqlite:///example.db")
        sources = (
            ""
            if "sources:" in example
            else "".join(f"  {name}: x\n" for name in set(re.findall(r"source: (\w+)", example)))
        )
        (tmp_path / "trailhouse.yml").write_text(example + (sources and f"sources:\n{sources}"))
        assert trailhouse.open(tmp_path).config.jobs
