"""Generates a project file for a set of data files, with the column types that loading them would give."""

from collections.abc import Mapping, Sequence

import pyarrow as pa
import yaml

from trailhouse.config.jobs import FileJob
from trailhouse.core import column_types
from trailhouse.core.column_types import ColumnType
from trailhouse.files.discovery import InputFile
from trailhouse.files.source_file import SourceFile
from trailhouse.jobs.file.records import SOURCE_AUDIT_SID_COLUMN, read_records
from trailhouse.pipeline import build_job_settings, open_pipeline

_HEADER = (
    "# A type in columns is fixed: a value that does not fit is rejected. Remove its line to let the type widen.\n"
)


def generate_project_file(name: str, job: FileJob, input_files: Sequence[InputFile]) -> str:
    """Return the YAML of a project with one job `name`: `job`, with `columns` that fit all of `input_files`."""
    types: dict[str, pa.DataType] = {}
    declared_types: Mapping[str, ColumnType] = {}
    for input_file in input_files:
        with read_records(SourceFile(input_file.path, input_file.name), job, list(types)) as stream:
            settings = build_job_settings(job, stream, optional_columns=[*types, SOURCE_AUDIT_SID_COLUMN])
            declared_types = settings.declared_types
            with open_pipeline(stream, settings) as pipeline:
                for field in pipeline.schema:
                    common_type = column_types.widen_type(types.get(field.name, pa.null()), field.type)
                    types[field.name] = common_type or column_types.TEXT
    if job.header == 0 and job.columns:
        # Without a header, `columns` also names the file's columns by position, so it must stay as it is.
        columns = job.columns
    else:
        columns = {
            column: _format_type(data_type, declared_types.get(column))
            for column, data_type in types.items()
            if not pa.types.is_null(data_type)
        }
    job_settings = {"kind": job.kind, **job.model_dump(mode="json", exclude_defaults=True), "columns": columns}
    return _HEADER + yaml.safe_dump({"jobs": {name: job_settings}}, sort_keys=False, allow_unicode=True)


def _format_type(data_type: pa.DataType, declared_type: ColumnType | None) -> str:
    if declared_type and declared_type.max_length:
        return f"varchar({declared_type.max_length})"
    return column_types.format_sql_type(data_type)
