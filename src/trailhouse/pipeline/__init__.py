"""The path from a source batch to validated rows and rejects, shared by all job kinds."""

from trailhouse.pipeline.accounting import (
    RejectSink,
    record_late_rejects,
    record_rejects,
    recount_as_unchanged,
    recount_unwritten_rows,
)
from trailhouse.pipeline.batch import ProcessedBatch, RowStatus, filter_rows
from trailhouse.pipeline.reject_digest import compute_reject_digest
from trailhouse.pipeline.row_filter import RowFilter, find_filter_columns
from trailhouse.pipeline.row_pipeline import RowPipeline, open_load_pipeline, open_pipeline
from trailhouse.pipeline.rules import RecordRules
from trailhouse.pipeline.settings import PipelineSettings, build_job_settings, build_load_settings

__all__ = [
    "PipelineSettings",
    "ProcessedBatch",
    "RecordRules",
    "RejectSink",
    "RowFilter",
    "RowPipeline",
    "RowStatus",
    "build_job_settings",
    "build_load_settings",
    "compute_reject_digest",
    "filter_rows",
    "find_filter_columns",
    "open_load_pipeline",
    "open_pipeline",
    "record_late_rejects",
    "record_rejects",
    "recount_as_unchanged",
    "recount_unwritten_rows",
]
