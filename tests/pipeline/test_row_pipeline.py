"""The stages of the row pipeline and the hooks of a job kind, without a warehouse."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from trailhouse.conversion.plan import RecordError
from trailhouse.conversion.record_stream import ERROR_COLUMN, RecordStream, add_position_column
from trailhouse.core import column_types
from trailhouse.core.column_types import ColumnType
from trailhouse.core.errors import UsageError
from trailhouse.core.results import Counts
from trailhouse.core.string_arrays import to_numpy_mask
from trailhouse.pipeline import (
    PipelineSettings,
    RecordRules,
    RowStatus,
    compute_reject_digest,
    open_pipeline,
    record_late_rejects,
    record_rejects,
    recount_as_unchanged,
)

ACCEPTED, FILTERED, ERASED, REJECTED = RowStatus
SOURCE_NAMES = {"id": "ID", "net_amount": "Net Amount"}
INTEGER_TYPES = dict.fromkeys(SOURCE_NAMES, ColumnType(pa.int32()))


class FakeErasedKeys:
    def __init__(self, *ids):
        self._ids = ids

    def match_rows(self, rows):
        return np.array([value in self._ids for value in rows["id"].to_pylist()])


class FakeRejectSink:
    def __init__(self):
        self.counts = Counts()
        self.rejects = []

    def add_rejects(self, batch):
        self.rejects += batch.to_pylist()
        self.counts.rows_rejected += batch.num_rows


def build_stream(records, batch_size=100, **options):
    """Return a stream of `records`, which are pairs of an id and an amount, as text."""
    schema = pa.schema(dict.fromkeys(SOURCE_NAMES, column_types.TEXT))
    table = pa.Table.from_pylist([dict(zip(SOURCE_NAMES, record, strict=True)) for record in records], schema)
    batches = add_position_column(table.to_batches(batch_size), schema.names)
    return RecordStream("orders", dict.fromkeys(SOURCE_NAMES, column_types.UNKNOWN), SOURCE_NAMES, batches, **options)


def process_stream(stream, rules=None, counts=None, **settings):
    with open_pipeline(stream, PipelineSettings(INTEGER_TYPES, **settings)) as pipeline:
        return list(pipeline.process_batches(rules or RecordRules(["id"]), counts))


def process_records(records, rules=None, counts=None, **settings):
    [batch] = process_stream(build_stream(records), rules, counts, **settings)
    return batch


def test_each_record_gets_one_status_and_is_counted_once():
    sink = FakeRejectSink()
    records = [("1", "10"), ("2", "-1"), ("3", "30"), ("4", "many"), ("5", None)]
    batch = process_records(
        records, counts=sink.counts, filter_predicate='"Net Amount" > 0', erased_keys=FakeErasedKeys(3)
    )
    record_rejects(sink, batch.rejects)

    assert batch.statuses.tolist() == [ACCEPTED, FILTERED, ERASED, REJECTED, FILTERED]
    assert batch.accepted_rows.to_pylist() == [{"id": 1, "net_amount": 10}]
    assert sink.counts == Counts(rows_read=5, rows_loaded=1, rows_filtered=3, rows_rejected=1)


def test_reject_has_position_raw_record_key_and_digest():
    [reject] = process_records([("1", "10"), ("2", "many")]).rejects.to_pylist()

    raw_record = '{"id": "2", "net_amount": "many"}'
    assert "column Net Amount: 'many' does not fit integer" in reject.pop("reason")
    assert reject == {
        "position": 2,
        "raw": raw_record,
        "code": "type",
        "source_key": "2",
        "fault_offset": None,
        "record": None,
        "digest": compute_reject_digest(raw_record, "type"),
    }


def test_reject_digest_is_stable_across_releases():
    assert compute_reject_digest("2,many", "type") == 3532013662646521929
    assert compute_reject_digest("2,many") == 2710763833528469335


def test_batches_and_raw_record_requests_stay_in_order():
    requested_positions = []

    def get_raw_records(rows):
        requested_positions.extend(rows["_position"].to_pylist())
        return ["raw"] * rows.num_rows

    records = [(str(index), "many" if index % 2 else "1") for index in range(200)]
    batches = process_stream(build_stream(records, batch_size=5, get_raw_records=get_raw_records))

    assert [value for batch in batches for value in batch.accepted_rows["id"].to_pylist()] == list(range(0, 200, 2))
    assert requested_positions == list(range(2, 201, 2))


def test_excluded_column_serves_the_filter_but_is_stored_nowhere():
    records = [("1", "10"), ("2", "0"), ("3", "91000 EUR")]
    stream = build_stream(records, get_raw_records=lambda rows: ["3,91000 EUR"])
    [batch] = process_stream(stream, filter_predicate="net_amount > 0", excluded_columns={"net_amount"})

    assert batch.statuses.tolist() == [ACCEPTED, FILTERED, REJECTED]
    assert batch.rows.schema.names == batch.accepted_rows.schema.names == ["id"]
    assert "91000" not in str(batch.rejects.to_pylist())


def test_source_names_cover_the_output_columns():
    settings = PipelineSettings(INTEGER_TYPES, excluded_columns={"net_amount"})
    with open_pipeline(build_stream([("1", "10")]), settings) as pipeline:
        assert pipeline.source_names == {"id": "ID"}


def test_invalid_record_of_an_erased_key_is_not_stored_as_a_reject():
    batch = process_records([("1", "secret")], erased_keys=FakeErasedKeys(1))

    assert batch.statuses.tolist() == [ERASED]
    assert batch.rejects is None


def test_unreadable_key_does_not_match_an_erased_null_key():
    batch = process_records([("one", "10"), (None, "20"), ("3", "many")], erased_keys=FakeErasedKeys(None))

    assert batch.statuses.tolist() == [REJECTED, ERASED, REJECTED]
    assert batch.find_unreadable_keys(["id"]).tolist() == [True, False, False]


def test_filter_on_a_missing_column_is_an_error_unless_columns_are_optional():
    settings = {"filter_predicate": "region IS NULL", "stored_schema": pa.schema({"region": column_types.TEXT})}
    with pytest.raises(UsageError, match="region"):
        process_records([("1", "10")], **settings)

    [batch] = process_stream(build_stream([("1", "10")], has_optional_columns=True), **settings)
    assert batch.statuses.tolist() == [ACCEPTED]


def test_key_only_record_needs_no_other_valid_value():
    class DeleteRules(RecordRules):
        def find_key_only_rows(self, source_batch):
            return np.array([True, True, False]), self.key

    batch = process_records([("1", "many"), ("two", "20"), ("3", "many")], DeleteRules(["id"]))

    assert batch.statuses.tolist() == [ACCEPTED, REJECTED, REJECTED]


def test_out_of_scope_record_is_filtered_even_if_it_is_invalid():
    class ScopedRules(RecordRules):
        def find_out_of_scope_rows(self, batch, details):
            return np.array([True, False])

    counts = Counts()
    batch = process_records([("1", "many"), ("2", "many")], ScopedRules(), counts)

    assert batch.statuses.tolist() == [FILTERED, REJECTED]
    assert batch.rejects["position"].to_pylist() == [2]
    assert counts.rows_filtered == 1


def test_validators_run_before_and_after_the_filter():
    class StrictRules(RecordRules):
        def validate_batch(self, batch):
            batch.add_errors(to_numpy_mask(batch.rows["net_amount"].is_null()), RecordError("early", "no amount"))
            return "details"

        def validate_accepted_rows(self, batch, details, accepted_mask):
            batch.add_errors(accepted_mask & to_numpy_mask(batch.rows["id"].is_null()), RecordError("late", "no id"))

    records = [("1", None), (None, "-1"), (None, "1"), ("4", "many")]
    batch = process_records(records, StrictRules(), filter_predicate="net_amount > 0")

    assert batch.details == "details"
    assert batch.statuses.tolist() == [REJECTED, FILTERED, REJECTED, REJECTED]
    assert batch.rejects["code"].to_pylist() == ["early", "late", "type"]


def test_multi_key_record_survives_the_erasure_of_one_key():
    class GroupRules(RecordRules):
        def find_multi_key_rows(self, batch, details):
            return np.array([True, False])

    batch = process_records([("1", "10"), ("1", "20")], GroupRules(), erased_keys=FakeErasedKeys(1))

    assert batch.statuses.tolist() == [ACCEPTED, ERASED]


def test_reject_may_store_a_fragment_and_the_record_as_json():
    class FragmentRules(RecordRules):
        stores_record_json = True

        def get_raw_fragments(self, batch, row_indexes):
            return ["many", None]

    stream = build_stream([("1", "many"), (None, None)], get_raw_records=lambda rows: ["2,3,4"] * rows.num_rows)
    shape_errors = pa.array([None, "too many fields"])
    stream = replace(stream, batches=[batch.append_column(ERROR_COLUMN, shape_errors) for batch in stream.batches])
    [batch] = process_stream(stream, FragmentRules())

    assert batch.rejects.select(["code", "raw", "record"]).to_pylist() == [
        {"code": "type", "raw": "many", "record": '{"id": "1", "net_amount": "many"}'},
        {"code": "shape", "raw": "2,3,4", "record": None},
    ]


def test_recounting_duplicates_keeps_the_counts_balanced():
    sink = FakeRejectSink()
    stream = build_stream([("1", "10"), ("2", "20"), ("3", "30"), ("4", "many"), ("5", "many")])
    with open_pipeline(stream, PipelineSettings(INTEGER_TYPES)) as pipeline:
        [batch] = pipeline.process_batches(RecordRules(), sink.counts, parallel=False)
        record_rejects(sink, batch.rejects, is_new=np.array([False, True]))
        recount_as_unchanged(sink.counts, 1)
        record_late_rejects(sink, pipeline.build_rejects(batch.source_batch[:1], [RecordError("reused_id", "reused")]))

    assert [reject["position"] for reject in sink.rejects] == [5, 1]
    assert sink.counts == Counts(rows_read=5, rows_loaded=1, rows_unchanged=2, rows_rejected=2)
