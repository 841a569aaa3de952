"""The settings of `openhub` jobs, which load SAP open hub deltas."""

from pathlib import Path
from typing import Any, Literal, Self, override

from pydantic import model_validator

from trailhouse.config.jobs import InboxJob
from trailhouse.config.values import StringList, omit_unset

_CONTROL_FILE_PREFIX = "S_"


class OpenHubJob(InboxJob):
    """`request`, `order_by` and `recordmode` name control columns that have neither SAP's nor the feed's names."""

    kind: Literal["openhub"]
    source: str | None = None
    table: str | None = None
    key: StringList
    request: str | None = None
    order_by: StringList = []
    recordmode: str | None = None
    key_figures: StringList = []
    delete_key: StringList = []
    requests_table: str | None = None

    @model_validator(mode="after")
    def _validate_input_and_key(self) -> Self:
        self._require_table_or_files(self.source, self.table)
        if self.requests_table and not self.source:
            raise ValueError("requests_table needs a source; for files, ready names the marker of a finished one")
        if not self.key:
            raise ValueError("give key at least one column")
        return self

    @override
    def is_ignored_file(self, path: Path, project_directory: Path) -> bool:
        # A control file is named S_ plus the name of its data file, which may itself start with S_.
        prefix = _CONTROL_FILE_PREFIX
        if any(Path(pattern).name.startswith(_CONTROL_FILE_PREFIX) for pattern in self.files):
            prefix += _CONTROL_FILE_PREFIX
        return path.name.startswith(prefix) or super().is_ignored_file(path, project_directory)

    @override
    def get_result_settings(self) -> dict[str, Any]:
        return super().get_result_settings() | omit_unset(
            key=self.key,
            request=self.request,
            order_by=self.order_by,
            recordmode=self.recordmode,
            key_figures=self.key_figures,
            delete_key=self.delete_key,
        )
