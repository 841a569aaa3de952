"""Creation of a project file for the tables of a source."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from trailhouse.config.project_file import PROJECT_FILE
from trailhouse.config.variables import expand_variables
from trailhouse.core import redaction
from trailhouse.core.errors import UsageError
from trailhouse.engines.sources import open_source_database
from trailhouse.operations.init.job_proposals import propose_jobs
from trailhouse.operations.init.rendering import SOURCE_NAME, render_project_file

_DEFAULT_URL_VARIABLE = f"{SOURCE_NAME.upper()}_URL"
_INNERMOST_REFERENCE = re.compile(r"\$\{\w+(?::-(?P<default>[^{}]*))?\}")
# Stands for a variable's value. It cannot occur in a command-line argument.
_VALUE_PLACEHOLDER = "\0"


@dataclass(frozen=True)
class StarterProject:
    """A generated project file. `job_kinds` maps each job's name to its kind, and `notes` lists the skipped tables.

    If the source's URL contains a password, `url_variable` may name an environment variable. It must then be set to
    the URL before a run.
    """

    path: Path
    job_kinds: dict[str, str]
    url_variable: str | None
    notes: tuple[str, ...]


def write_starter_project(url: str, patterns: tuple[str, ...], path: Path | None) -> StarterProject:
    """Write a project file for the tables at `url` that match `patterns`. `path` is the file or its directory."""
    project_file = path or Path(PROJECT_FILE)
    if path and path.is_dir():
        project_file = path / PROJECT_FILE
    if project_file.exists():
        raise UsageError(
            f"{project_file} already exists, and init does not overwrite files. Specify a new file with -c."
        )

    configured_url = url
    with open_source_database("for init", expand_variables(url, "The URL"), Path.cwd()) as source:
        proposals, notes = propose_jobs(source, patterns)
        # A path in the URL is relative to the working directory here, but to the project file in a run.
        if project_file.resolve().parent != Path.cwd().resolve():
            configured_url = source.get_absolute_url() or url

    url_variable = None
    if _contains_literal_secret(configured_url):
        existing_variable = _find_variable_with_value(url)
        if existing_variable is None:
            url_variable = _DEFAULT_URL_VARIABLE
        configured_url = f"${{{existing_variable or url_variable}}}"

    text, job_kinds = render_project_file(configured_url, proposals)
    _write_new_file(project_file, text)
    return StarterProject(project_file, job_kinds, url_variable, tuple(notes))


def _contains_literal_secret(url: str) -> bool:
    """Return whether the unexpanded `url` contains a secret, either directly or in the default of a variable."""
    # The references are replaced first, because the colon in ${NAME:-default} would look like the start of a password.
    while _INNERMOST_REFERENCE.search(url):
        url = _INNERMOST_REFERENCE.sub(lambda match: _VALUE_PLACEHOLDER + (match["default"] or ""), url)
    return any(secret.strip(_VALUE_PLACEHOLDER) for secret in redaction.find_secrets(url))


def _find_variable_with_value(value: str) -> str | None:
    """Return the first name of an environment variable that equals `value`, except one-character names such as `_`."""
    names = [name for name in os.environ if os.environ[name] == value and re.fullmatch(r"\w\w+", name)]
    return min(names, default=None)


def _write_new_file(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Specify another file with -c.") from None
