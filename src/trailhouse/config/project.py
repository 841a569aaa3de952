"""The top-level settings of a project."""

from datetime import timedelta
from typing import Annotated

from pydantic import ByteSize, Field, InstanceOf

from trailhouse.config.jobs import Job
from trailhouse.config.values import Duration, Settings
from trailhouse.core.errors import UsageError, suggest_choice


class Config(Settings):
    """A project's settings. A URL in `sources` may contain ${NAME}, which is expanded only when a job connects."""

    warehouse: str = Field(default="warehouse.duckdb", repr=False)
    sources: dict[str, str] = Field(default={}, repr=False)
    jobs: dict[str, InstanceOf[Job]] = {}
    memory_limit: Annotated[ByteSize, Field(ge=512 << 20)] = ByteSize(1 << 30)
    lock_timeout: Duration = timedelta(seconds=60)
    parallel: Annotated[int, Field(ge=1, le=32)] = 4
    retries: Annotated[int, Field(ge=0, le=20)] = 3

    def resolve_job_name(self, name: str) -> str:
        """Return the key in `jobs` that matches `name` case-insensitively, or raise UsageError."""
        if name.lower() not in self.jobs:
            raise UsageError(f"The project has no job {name}. {suggest_choice(name, self.jobs)}")
        return name.lower()
