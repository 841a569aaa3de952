"""Compatibility of `load` with SmartLoader's command-line options."""

from collections import deque
from typing import Any, override

from typer.core import TyperCommand

from trailhouse.core.errors import UsageError

_VALUE_OPTIONS = {"-auditsidcolumnnumber": "--audit-sid-column", "-processid": "--process-id"}
# The arguments that replace each boolean option, by its value. Every row gets an audit_sid regardless of -addAuditSid.
_BOOLEAN_OPTIONS: dict[str, dict[str, list[str]]] = {
    "-addauditsid": {"true": [], "false": []},
    "-createtable": {"true": ["--create-table"], "false": ["--no-create-table"]},
    "-generateconfigonly": {"true": ["--generate-config"], "false": []},
}


class SmartLoaderCommand(TyperCommand):
    """A command that also accepts SmartLoader's option names, which are case-insensitive."""

    @override
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, _translate_arguments(args))


def _translate_arguments(arguments: list[str]) -> list[str]:
    """Return `arguments` with each SmartLoader option before `--` replaced by its Trailhouse equivalent."""
    remaining = deque(arguments)
    translated: list[str] = []
    while remaining and remaining[0] != "--":
        argument = remaining.popleft()
        name, separator, value = argument.partition("=")
        name = name.lower().replace("--", "-", 1)
        if name in _BOOLEAN_OPTIONS:
            replacements = _BOOLEAN_OPTIONS[name]
            if not separator and remaining and remaining[0].lower() in replacements:
                value = remaining.popleft()
            value = value.lower() or "true"
            if value not in replacements:
                raise UsageError(f"{argument}: the value must be true or false.")
            translated += replacements[value]
        elif name in _VALUE_OPTIONS:
            translated.append(_VALUE_OPTIONS[name] + separator + value)
        else:
            translated.append(argument)
    return [*translated, *remaining]
