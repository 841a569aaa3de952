"""The job kinds. To add one, write `jobs/<kind>/kind.py` and list its `KIND` here."""

from collections.abc import Mapping
from typing import Any

from trailhouse.config import Job
from trailhouse.jobs.audit.kind import KIND as AUDIT_KIND
from trailhouse.jobs.base import JobKind
from trailhouse.jobs.checksum.kind import KIND as CHECKSUM_KIND
from trailhouse.jobs.file.kind import KIND as FILE_KIND
from trailhouse.jobs.openhub.kind import KIND as OPENHUB_KIND
from trailhouse.jobs.siebel.kind import KIND as SIEBEL_KIND
from trailhouse.jobs.timestamp.kind import KIND as TIMESTAMP_KIND
from trailhouse.warehouse.job_state import JobState

_BUILT_IN_KINDS: list[JobKind[Any]] = [
    SIEBEL_KIND,
    FILE_KIND,
    AUDIT_KIND,
    CHECKSUM_KIND,
    TIMESTAMP_KIND,
    OPENHUB_KIND,
]
KINDS = {kind.name: kind for kind in _BUILT_IN_KINDS}

AD_HOC_KIND: JobKind[Any] = FILE_KIND
"""The kind of the job that `trailhouse load` builds from its options."""


def get_kind(name: str) -> JobKind[Any]:
    return KINDS[name]


def find_kind(name: str) -> JobKind[Any] | None:
    """Return the kind `name`, or None. The kind stored for a table need not be registered."""
    return KINDS.get(name)


def get_config_models() -> dict[str, type[Job]]:
    """Return the config model of each kind, by the kind's name."""
    return {name: kind.config_model for name, kind in KINDS.items()}


def parse_job_state(kind_name: str, stored_state: Mapping[str, Any]) -> JobState:
    """Return `stored_state` as an instance of the state model of kind `kind_name`."""
    return get_kind(kind_name).state_model.model_validate(stored_state)
