"""Loads and validates `trailhouse.yml`. Every error names its line."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from trailhouse.config import Config, Job, Settings
from trailhouse.config.jobs import normalize_job_name
from trailhouse.config.variables import expand_variables, expand_warehouse
from trailhouse.core import redaction
from trailhouse.core.errors import UsageError, suggest_choice

PROJECT_FILE = "trailhouse.yml"
MAX_BYTES = 4 << 20
MAX_DEPTH = 20
MAX_NODES = 200_000

_PATH_SETTINGS = {"files", "archive", "log_folder", "output"}
_MERGE_KEY = "<<"

type KeyPath = tuple[str | int, ...]
"""The keys and list indexes that lead from the root of a document to a value."""


def validate_settings[SettingsT: Settings](model: type[SettingsT], values: Mapping[str, object]) -> SettingsT:
    """Validate the `values` of a call or a command line against `model`. A value of None counts as omitted."""
    try:
        return model.model_validate({key: value for key, value in values.items() if value is not None})
    except ValidationError as error:
        key_path, problem = _describe_validation_error(model, error)
        raise UsageError(f"{_format_key_path(key_path) or 'Options'}: {problem}") from None


def read_project(path: Path, job_models: Mapping[str, type[Job]]) -> Config:
    """Load the project file at `path`. `job_models` maps each job kind to its config model."""
    document = _YamlDocument(path)
    root = document.parse()
    settings = document.require_mapping(document.convert_node(root, ()) if root else None, ())
    jobs: dict[str, Job] = {}
    for key, values in document.require_mapping(settings.get("jobs"), ("jobs",)).items():
        key_path = ("jobs", key)
        try:
            name = normalize_job_name(key)
        except ValueError as error:
            raise document.build_error(key_path, f"{error}.") from None
        if name in jobs:
            raise document.build_error(key_path, "another job has this name in another letter case. Rename one.")
        jobs[name] = _validate_job(document, document.require_mapping(values, key_path), key_path, job_models)
        _validate_source_name(document, jobs[name], key_path, settings.get("sources"))
    return document.validate_model(Config, settings | {"jobs": jobs}, ())


def read_fields(path: Path) -> list[Any]:
    """Return the first list of `!field` items in the SmartLoader config at `path`, searching breadth-first."""
    document = _YamlDocument(path)
    root = document.parse()
    queue = [root] if root else []
    visited_nodes = set()
    for node in queue:
        if isinstance(node, yaml.SequenceNode) and any(item.tag == "!field" for item in node.value):
            return list(document.convert_node(node, ("fields",)))
        if isinstance(node, yaml.CollectionNode) and node not in visited_nodes:
            visited_nodes.add(node)
            queue += [item[1] if isinstance(item, tuple) else item for item in node.value]
    raise UsageError(f"{path} has no list of !field items. Check that it is a SmartLoader config.")


def _validate_job(
    document: _YamlDocument, values: dict[str, Any], key_path: KeyPath, job_models: Mapping[str, type[Job]]
) -> Job:
    if "kind" not in values:
        # An unknown key may be a misspelling of `kind`.
        known_keys = {key for model in job_models.values() for key in model.model_fields}
        for key in values:
            if key not in known_keys:
                raise document.build_error((*key_path, key), f"unknown key. {suggest_choice(key, known_keys)}")
        raise document.build_error(key_path, f"this job has no kind. {suggest_choice('', job_models)}")
    kind = str(values["kind"]).lower()
    if kind not in job_models:
        raise document.build_error((*key_path, "kind"), f"unknown kind {kind}. {suggest_choice(kind, job_models)}")
    return document.validate_model(job_models[kind], values | {"kind": kind}, key_path)


def _validate_source_name(document: _YamlDocument, job: Job, key_path: KeyPath, sources: object) -> None:
    source_names = document.require_mapping(sources, ("sources",))
    if not job.source_name or job.source_name in source_names:
        return
    if source_names and "://" not in job.source_name:
        advice = suggest_choice(job.source_name, source_names)
    else:
        advice = "Give the URL a name there, and use it here."
    raise document.build_error((*key_path, "source"), f"sources has no such name. {advice}")


class _YamlDocument:
    """A YAML file, and the line number of each value that has been converted."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._line_numbers: dict[KeyPath, int] = {}

    def parse(self) -> yaml.Node | None:
        """Return the root node, or None if the file is empty."""
        try:
            with self._path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
            if len(content) > MAX_BYTES:
                raise UsageError(f"{self._path} is over {MAX_BYTES >> 20} MiB. Is it a project file?")
            root: yaml.Node | None = yaml.compose(content, yaml.BaseLoader)
            return root
        except OSError as error:
            advice = "Name a project file with -c, or try trailhouse demo."
            raise UsageError(f"Cannot read {self._path}: {error.strerror}. {advice}") from None
        except yaml.MarkedYAMLError as error:
            # str(error) would quote the line, which may contain a password.
            line_number = error.problem_mark.line + 1 if error.problem_mark else 1
            advice = "Indent with spaces, and put single quotes around a value with a \\ or YAML syntax: '*.csv'."
            raise UsageError(f"{self._path}, line {line_number}: {error.problem}. {advice}") from None
        except yaml.YAMLError:
            raise UsageError(f"{self._path} is not UTF-8 text. Save it as UTF-8.") from None
        except RecursionError:
            raise UsageError(f"{self._path} is nested over {MAX_DEPTH} deep. Flatten it.") from None

    def convert_node(self, node: yaml.Node, key_path: KeyPath) -> Any:
        """Convert `node` to lists, dicts and strings. Scalars stay strings, so NO, 007 and null keep their text."""
        self._line_numbers.setdefault(key_path, node.start_mark.line + 1)
        if len(key_path) > MAX_DEPTH or len(self._line_numbers) > MAX_NODES:
            problem = f"the limits are {MAX_DEPTH} levels and {MAX_NODES:,} values. Split the project."
            raise self.build_error(key_path[:2], problem)
        if isinstance(node, yaml.SequenceNode):
            return [self.convert_node(item, (*key_path, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.ScalarNode):
            return self._convert_scalar(node, key_path)
        return self._convert_mapping(node, key_path)

    def require_mapping(self, value: object, key_path: KeyPath) -> dict[str, Any]:
        """Return `value` if it is a mapping, or an empty one for None."""
        if value is None or isinstance(value, dict):
            return value or {}
        list_hint = ", with no - before them" if isinstance(value, list) else ""
        raise self.build_error(key_path, f"expected lines of the form key: value{list_hint}.")

    def validate_model[SettingsT: Settings](
        self, model: type[SettingsT], values: dict[str, Any], key_path: KeyPath
    ) -> SettingsT:
        try:
            return model.model_validate(values)
        except ValidationError as error:
            relative_key_path, problem = _describe_validation_error(model, error)
            raise self.build_error(key_path + relative_key_path, problem) from None

    def build_error(self, key_path: KeyPath, problem: str) -> UsageError:
        return UsageError(f"{self._format_location(key_path)}: {problem}")

    def _convert_scalar(self, node: yaml.ScalarNode, key_path: KeyPath) -> str | None:
        text: str = node.value
        if not node.style and text in ("", "~"):
            return None
        if key_path[:1] == ("sources",):
            redaction.register_url_secrets(text)
            return text
        location = self._format_location(key_path)
        if key_path == ("warehouse",):
            return expand_warehouse(self._normalize_path(text, key_path), self._path.parent, location)
        if key_path[:1] == ("jobs",) and _PATH_SETTINGS.intersection(key_path[2:3]):
            text = self._normalize_path(text, key_path)
        return expand_variables(text, location)

    def _convert_mapping(self, node: yaml.Node, key_path: KeyPath) -> dict[str, Any]:
        inherited_values: dict[str, Any] = {}
        values: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key = key_node.value if isinstance(key_node, yaml.ScalarNode) else "?"
            child_path = (*key_path, key)
            self._line_numbers[child_path] = key_node.start_mark.line + 1
            if key in values:
                raise self.build_error(child_path, "this key is given twice. Remove one.")
            value = self.convert_node(value_node, child_path)
            if key != _MERGE_KEY:
                values[key] = value
                continue
            for merged_mapping in value if isinstance(value, list) else [value]:
                inherited_values = self.require_mapping(merged_mapping, child_path) | inherited_values
        values = inherited_values | values
        if key_path == ("jobs",):  # A job without settings is an error, not an omitted key.
            return values
        return {key: value for key, value in values.items() if value is not None}

    def _normalize_path(self, path: str, key_path: KeyPath) -> str:
        """Replace the backslashes of `path`, so that a Windows path works on every system."""
        if re.search(r"[\0-\x1f]", path.rstrip("\n")):
            problem = "between double quotes, \\ is an escape. Write the path with / or in single quotes."
            raise self.build_error(key_path, problem)
        return path if "://" in path else path.replace("\\", "/")

    def _format_location(self, key_path: KeyPath) -> str:
        if not key_path:
            return f"{self._path}, line 1"
        prefixes = (key_path[:length] for length in range(len(key_path), 0, -1))
        line_number = next((self._line_numbers[prefix] for prefix in prefixes if prefix in self._line_numbers), 1)
        return f"{self._path}, line {line_number}, {_format_key_path(key_path)}"


def _format_key_path(key_path: KeyPath) -> str:
    return ".".join(map(str, key_path))


def _describe_validation_error(model: type[Settings], error: ValidationError) -> tuple[KeyPath, str]:
    # A misspelled key also causes a missing-key error, so unknown keys are reported first.
    detail = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
    key_path = detail["loc"]
    if detail["type"] == "extra_forbidden":
        return key_path, f"unknown key. {suggest_choice(str(key_path[-1]), model.model_fields)}"
    if detail["type"] == "missing":
        return key_path, "this key is needed. Add it."
    problem = detail["msg"].removeprefix("Value error, ").replace("Input should", "this should")
    return key_path, problem if problem.endswith((".", "?")) else f"{problem}."
