"""The settings of the jobs that copy a table: `audit`, `checksum` and `timestamp`."""

import re
from datetime import timedelta
from typing import Annotated, Any, Literal, Self, override

from pydantic import BeforeValidator, model_validator

from trailhouse.config.jobs import InboxJob, Job
from trailhouse.config.values import Duration, StringList, omit_unset

_TABLE_NAME = re.compile(r"(?P<schema>.*\.|)(?P<prefix>ps_|)(?P<record>.*)", re.IGNORECASE | re.DOTALL)


def _parse_never(value: object) -> object:
    return None if str(value).lower() == "never" else value


_Interval = Annotated[
    Duration | None, BeforeValidator(_parse_never, json_schema_input_type=Duration | Literal["never"])
]


class TableJob(Job):
    """A copy of a table. `key` is None to use the source's key, and empty to use no key."""

    source: str
    table: str
    key: StringList | None = None
    exclude: StringList = []

    @property
    @override
    def copied_table(self) -> str | None:
        return self.source_table

    @override
    def get_result_settings(self) -> dict[str, Any]:
        settings = super().get_result_settings() | omit_unset(exclude=self.exclude)
        if self.key is not None:
            settings["key"] = self.key
        return settings


class ChecksumJob(TableJob, InboxJob):
    kind: Literal["checksum"]
    source: str = ""
    table: str = ""

    @model_validator(mode="after")
    def _validate_input(self) -> Self:
        self._require_table_or_files(self.source, self.table)
        return self


class CursorJob(TableJob):
    """A copy that is read incrementally by a cursor column, and compared in full every `full_check`."""

    recheck: Duration | None = None
    full_check: _Interval = timedelta(days=7)


class TimestampJob(CursorJob):
    kind: Literal["timestamp"]
    cursor: str


class AuditJob(CursorJob):
    kind: Literal["audit"]
    audit_table: str | None = None
    audit_recname: str | None = None

    @property
    def audit_table_name(self) -> str:
        """The audit table. The default is PS_AUDIT_X for PS_X, and AUDIT_X for any other X, in the same schema."""
        if self.audit_table:
            return self.audit_table
        parts = self._split_table_name()
        infix = "AUDIT_" if parts["record"].isupper() else "audit_"
        return f"{parts['schema']}{parts['prefix']}{infix}{parts['record']}"

    @property
    def record_name(self) -> str:
        """The AUDIT_RECNAME of this table's rows in a shared audit table. The default is X for PS_X."""
        return (self.audit_recname or self._split_table_name()["record"]).upper()

    def _split_table_name(self) -> dict[str, str]:
        match = _TABLE_NAME.fullmatch(self.table)
        assert match is not None
        return match.groupdict()
