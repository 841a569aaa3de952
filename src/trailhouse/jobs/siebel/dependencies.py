"""The jobs that load the dimension and label tables of a trail."""

from collections.abc import Mapping

from trailhouse.config.jobs import Job, SiebelJob
from trailhouse.config.star import LabelTable


def list_lookup_jobs(trail: SiebelJob, selected_jobs: Mapping[str, Job]) -> list[str]:
    """Return the names in `selected_jobs` whose tables the star schema of `trail` reads."""
    lookup_tables = trail.get_lookup_tables()
    return [name for name, job in selected_jobs.items() if name in lookup_tables and not isinstance(job, SiebelJob)]


def resolve_label_tables(trail: SiebelJob, project_jobs: Mapping[str, Job]) -> SiebelJob:
    """Return `trail` with each optional label table replaced by the first of `project_jobs` that copies it."""
    job_names_by_table: dict[str, str] = {}
    for name, job in project_jobs.items():
        if job.copied_table and trail.source in (None, job.source_name):
            job_names_by_table.setdefault(job.copied_table.rpartition(".")[2].lower(), name)

    def resolve_label[LabelT: LabelTable](label: LabelT) -> LabelT:
        table = label.table.lower()
        if label.optional and table in job_names_by_table and table not in project_jobs:
            return label.model_copy(update={"table": job_names_by_table[table]})
        return label

    labels = trail.labels
    resolved_labels = {
        "fields": resolve_label(labels.fields),
        "buscomps": resolve_label(labels.buscomps),
        "users": resolve_label(labels.users),
        "values": {field: resolve_label(label) for field, label in labels.values.items()},
    }
    return trail.model_copy(update={"labels": labels.model_copy(update=resolved_labels)})
