"""Describes the source that a job reads, in a form that is safe to store."""

import json

from trailhouse.config import Config, Job
from trailhouse.config.variables import expand_variables
from trailhouse.core.errors import UsageError
from trailhouse.core.redaction import redact_secrets
from trailhouse.core.urls import ConnectionUrl, escape_credentials
from trailhouse.engines.registry import find_engine


def build_source_identity(config: Config, job: Job) -> str | None:
    """Return JSON with the engine, host, database and table of `job`, or its file patterns. The keys are stored format.

    Return None if the job has neither, or if its URL is invalid, which the job reports when it connects.
    """
    if job.file_patterns:
        return json.dumps({"files": [redact_secrets(pattern) for pattern in job.file_patterns]})
    if not job.source_name:
        return None
    try:
        url = expand_variables(config.sources[job.source_name], "source")
        parts = ConnectionUrl.from_url(escape_credentials(url), "source", "a URL")
    except UsageError:
        return None
    identity = {
        "engine": find_engine(url).name,
        "host": _strip_credentials(parts.host or parts.options.get("host", "")),
        "database": _strip_credentials(parts.database),
        "table": job.source_table,
    }
    return json.dumps(identity)


def _strip_credentials(url_part: str) -> str:
    """Remove what an unusual URL can leave in its host or path: `user:password@` before it, and `;options` after it."""
    return url_part.partition(";")[0].rpartition("@")[2]
