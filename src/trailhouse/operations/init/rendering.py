"""Rendering of job proposals as the text of a project file."""

import re
import unicodedata
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from itertools import count

import yaml

from trailhouse.config.jobs import MAX_JOB_NAME, normalize_job_name
from trailhouse.config.project_file import MAX_BYTES, MAX_NODES
from trailhouse.core.errors import UsageError
from trailhouse.core.identifiers import to_snake_case
from trailhouse.core.table_names import format_view_names
from trailhouse.operations.init.job_proposals import JobProposal

SOURCE_NAME = "source"

_HEADER_TEMPLATE = """\
# Load these jobs with: trailhouse run
# Each job maintains a table of the same name, with the views NAME_history and NAME_changes.
# To avoid the full comparison of kind: checksum on a large table, set kind: audit and see: trailhouse triggers NAME

warehouse: warehouse.duckdb  # or postgresql://user@host/db

sources:
  {source}: {url}

jobs:"""
# An upper bound on the number of YAML nodes in the header.
_HEADER_NODE_COUNT = 10


def render_project_file(url: str, proposals: Sequence[JobProposal]) -> tuple[str, dict[str, str]]:
    """Return the text of the project file, and the kind of each job by its name."""
    lines = [_HEADER_TEMPLATE.format(source=SOURCE_NAME, url=_format_yaml_value(url))]
    job_kinds: dict[str, str] = {}
    node_count = _HEADER_NODE_COUNT
    for proposal in proposals:
        job_name = next(name for name in _generate_job_names(proposal.table_name) if _is_available(name, job_kinds))
        job_kinds[job_name] = str(proposal.settings["kind"])
        settings = {"kind": job_kinds[job_name], "source": SOURCE_NAME} | proposal.settings
        lines += [
            f"  # {proposal.reason}",
            f"  {job_name}:",
            *(f"    {key}: {_format_yaml_value(value)}" for key, value in settings.items()),
            "",
        ]
        node_count += 1 + len(settings) + len(settings.get("key", ()))
    text = "\n".join(lines)
    if len(text.encode()) > MAX_BYTES or node_count > MAX_NODES:
        raise UsageError(
            f"{len(proposals):,} tables are too many for one project file. Select fewer with a pattern such as 'PS_J*'."
        )
    return text, job_kinds


def _generate_job_names(table_name: str) -> Iterator[str]:
    """Yield valid job names for `table_name` indefinitely: its ASCII form, then that with the suffixes _2, _3, etc."""
    ascii_name = unicodedata.normalize("NFKD", to_snake_case(table_name)).encode("ascii", "ignore").decode()
    stem = ascii_name if ascii_name[:1].isalpha() else f"t_{ascii_name}".rstrip("_")
    for number in count(1):
        suffix = f"_{number}" if number > 1 else ""
        with suppress(ValueError):  # The name is reserved.
            yield normalize_job_name(stem[: MAX_JOB_NAME - len(suffix)] + suffix)


def _is_available(name: str, job_names: Container[str]) -> bool:
    """Return whether a job `name` and its views conflict with none of `job_names` and their views."""
    possible_view_owner = name.rpartition("_")[0]
    if possible_view_owner in job_names and name in format_view_names(possible_view_owner):
        return False
    return not any(relation in job_names for relation in (name, *format_view_names(name)))


def _format_yaml_value(value: str | list[str]) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_format_yaml_value, value))}]"
    if re.fullmatch(r"\w[\w.]*", value, re.ASCII):
        return value
    return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=MAX_BYTES).strip()
