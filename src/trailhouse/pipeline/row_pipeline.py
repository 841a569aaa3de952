"""The one path from a `RecordStream` to validated rows and rejects.

`RowPipeline._process_batch` lists the stages in order. A step that applies to every job kind belongs there.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trailhouse.conversion.plan import ConversionPlan, ConvertedBatch, RecordError, plan_conversion
from trailhouse.conversion.record_stream import POSITION_COLUMN, RecordStream, format_rows_as_json
from trailhouse.core.batches import map_in_parallel
from trailhouse.core.progress import Progress, ignore_progress, track_progress
from trailhouse.core.results import Counts
from trailhouse.core.string_arrays import Mask
from trailhouse.pipeline.accounting import count_batch
from trailhouse.pipeline.batch import ProcessedBatch, RowStatus, filter_rows, find_unreadable_keys
from trailhouse.pipeline.reject_digest import compute_reject_digest
from trailhouse.pipeline.row_filter import RowFilter
from trailhouse.pipeline.rules import RecordRules
from trailhouse.pipeline.settings import PipelineSettings
from trailhouse.warehouse.rejects import build_reject_batch
lazy from trailhouse.warehouse.load import Load


class RowPipeline:
    """The planned processing of one stream. Create it with `open_pipeline` or `open_load_pipeline`.

    Attributes:
        schema: The schema of the output rows, which lacks the excluded columns.
        row_filter: The job's `filter`, if it has one. It can be pickled.
    """

    def __init__(self, plan: ConversionPlan, settings: PipelineSettings) -> None:
        self.plan = replace(plan, redacted_columns=frozenset(settings.excluded_columns))
        self.settings = settings
        self.schema = pa.schema(field for field in plan.schema if field.name not in settings.excluded_columns)
        self.row_filter = None
        if settings.filter_predicate:
            # Treating a missing column as NULL could silently filter out, and so delete, every row.
            optional_columns = settings.stored_schema if plan.stream.has_optional_columns else None
            self.row_filter = RowFilter(settings.filter_predicate, plan.stream.source_names, optional_columns)

    @property
    def stream(self) -> RecordStream:
        return self.plan.stream

    @property
    def source_names(self) -> dict[str, str]:
        """The source's exact name for each output column, by warehouse name. Source names may be empty or repeat."""
        return {name: self.stream.source_names[name] for name in self.schema.names}

    def process_batches[DetailsT](
        self,
        rules: RecordRules[DetailsT],
        counts: Counts | None = None,
        *,
        progress: Progress = ignore_progress,
        job_name: str = "",
        stage: str = "reading",
        parallel: bool = True,
    ) -> Iterator[ProcessedBatch[DetailsT]]:
        """Process the stream, which can be done once, and yield its batches in order.

        Each batch is added to `counts` before it is yielded, except for its rejects: pass those to `record_rejects`.
        `progress` is called with `job_name` and `stage`. Without `parallel`, all work is done in the calling thread.
        """
        source_batches = track_progress(self.plan.batches, progress, job_name, stage, self.stream.row_count)
        process_batch = partial(self._process_batch, rules)
        batches = map_in_parallel(process_batch, source_batches) if parallel else map(process_batch, source_batches)
        for batch in batches:
            if counts is not None:
                count_batch(counts, batch)
            # Rejects are built here, not in a worker thread, because raw records must be requested in order.
            yield replace(batch, rejects=self._build_batch_rejects(rules, batch)) if batch.errors else batch

    def build_rejects(
        self,
        source_rows: pa.RecordBatch,
        errors: Sequence[RecordError],
        source_keys: Sequence[str | None] | None = None,
        *,
        raw_fragments: Sequence[str | None] | None = None,
        with_record_json: bool = False,
    ) -> pa.RecordBatch:
        """Return a batch of REJECT_SCHEMA for `source_rows`, which has one record for each of `errors`.

        Call this directly only for records that were accepted first, such as those that violate a constraint.
        """
        excluded_columns = [name for name in self.settings.excluded_columns if name in source_rows.schema.names]
        source_rows = source_rows.drop_columns(excluded_columns)
        # The raw line of a file would reveal the excluded values.
        format_records = format_rows_as_json if excluded_columns else self.stream.get_raw_records
        fragments = raw_fragments or [None] * len(errors)
        needs_entire_record = np.array([fragment is None for fragment in fragments], np.bool_)
        entire_rows = filter_rows(source_rows, needs_entire_record)
        entire_records = iter(format_records(entire_rows) if entire_rows.num_rows else ())
        raw_records = [next(entire_records) if fragment is None else fragment for fragment in fragments]
        json_records = _format_split_records(source_rows, errors) if with_record_json else None
        digests = [compute_reject_digest(raw, error.code) for raw, error in zip(raw_records, errors, strict=True)]
        return build_reject_batch(source_rows[POSITION_COLUMN], errors, raw_records, source_keys, json_records, digests)

    def _process_batch[DetailsT](
        self, rules: RecordRules[DetailsT], source_batch: pa.RecordBatch
    ) -> ProcessedBatch[DetailsT]:
        batch = self._convert_batch(rules, source_batch)
        details = rules.validate_batch(batch)
        statuses = np.full(source_batch.num_rows, RowStatus.ACCEPTED, np.int8)
        statuses[list(batch.errors)] = RowStatus.REJECTED

        if (out_of_scope_mask := rules.find_out_of_scope_rows(batch, details)) is not None:
            statuses[out_of_scope_mask] = RowStatus.FILTERED
        if self.row_filter:
            candidates = _find_accepted_rows(statuses)
            statuses[candidates & ~rules.apply_filter(batch, details, self.row_filter, candidates)] = RowStatus.FILTERED
        if (erased_mask := self._find_erased_rows(rules, batch, details)) is not None:
            statuses[erased_mask] = RowStatus.ERASED
        rules.validate_accepted_rows(batch, details, _find_accepted_rows(statuses))

        dropped_statuses = (RowStatus.FILTERED, RowStatus.ERASED)
        errors = {index: error for index, error in batch.errors.items() if statuses.item(index) not in dropped_statuses}
        statuses[list(errors)] = RowStatus.REJECTED
        rows = batch.rows.select(self.schema.names) if self.settings.excluded_columns else batch.rows
        accepted_rows = filter_rows(rows, _find_accepted_rows(statuses))
        return ProcessedBatch(batch.source_batch, rows, accepted_rows, statuses, errors, details)

    def _convert_batch[DetailsT](self, rules: RecordRules[DetailsT], source_batch: pa.RecordBatch) -> ConvertedBatch:
        batch = replace(self.plan.convert_batch(source_batch), source_batch=rules.restore_source_batch(source_batch))
        key_only_rows = rules.find_key_only_rows(batch.source_batch) if batch.errors else None
        if key_only_rows is None:
            return batch
        key_only_mask, key_columns = key_only_rows
        row_indexes = [index for index in batch.errors if key_only_mask[index]]
        if row_indexes:
            key_errors = self.plan.find_errors(source_batch, key_columns)
            for index in row_indexes:
                if index not in key_errors:
                    del batch.errors[index]
        return batch

    def _find_erased_rows[DetailsT](
        self, rules: RecordRules[DetailsT], batch: ConvertedBatch, details: DetailsT
    ) -> Mask | None:
        """Return the mask of the erased records, including invalid ones, since a reject would store their values."""
        if not self.settings.erased_keys:
            return None
        erased_mask = self.settings.erased_keys.match_rows(batch.rows) & ~find_unreadable_keys(batch, rules.key)
        multi_key_mask = rules.find_multi_key_rows(batch, details)
        return erased_mask if multi_key_mask is None else erased_mask & ~multi_key_mask

    def _build_batch_rejects[DetailsT](
        self, rules: RecordRules[DetailsT], batch: ProcessedBatch[DetailsT]
    ) -> pa.RecordBatch:
        row_indexes = sorted(batch.errors)
        return self.build_rejects(
            batch.source_batch.take(row_indexes),
            [batch.errors[index] for index in row_indexes],
            rules.get_source_keys(batch, row_indexes),
            raw_fragments=rules.get_raw_fragments(batch, row_indexes),
            with_record_json=rules.stores_record_json,
        )


@contextmanager
def open_pipeline(stream: RecordStream, settings: PipelineSettings) -> Iterator[RowPipeline]:
    """Plan the conversion of `stream`, which may read all or part of it. This needs no warehouse."""
    with plan_conversion(
        stream,
        settings.declared_types,
        settings.stored_schema,
        supports_nul=settings.supports_nul,
        infer_from_all_rows=settings.infer_from_all_rows,
    ) as plan:
        yield RowPipeline(plan, settings)


@contextmanager
def open_load_pipeline(load: Load, stream: RecordStream, settings: PipelineSettings) -> Iterator[RowPipeline]:
    """Call `open_pipeline`, and record in `load` what later loads need to know about `stream`."""
    with open_pipeline(stream, settings) as pipeline:
        load.inferred_options = pipeline.plan.get_inferred_options()
        load.table.record_source_names({name: source for name, source in pipeline.source_names.items() if source})
        yield pipeline


def _find_accepted_rows(statuses: NDArray[np.int8]) -> Mask:
    return np.equal(statuses, RowStatus.ACCEPTED.value)


def _format_split_records(source_rows: pa.RecordBatch, errors: Sequence[RecordError]) -> list[str | None]:
    """Return each record as JSON, or None for one that could not be split into columns."""
    records = format_rows_as_json(source_rows)
    return [None if error.code == "shape" else record for error, record in zip(errors, records, strict=True)]
