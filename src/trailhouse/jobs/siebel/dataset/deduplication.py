"""Distributed deduplication, with the same SQL as the warehouse's dedup index.

Only ids are shuffled. Mappers partition the new candidates and the earlier loads' index entries by id. A reducer
classifies one partition, and sends batches of the three schemas below to the write task of each record's segment.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Self

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trailhouse.core import arrow_sql
from trailhouse.core.batches import coalesce_batches
from trailhouse.core.column_types import TEXT
from trailhouse.jobs.siebel.columns import TRAIL_KEY
from trailhouse.jobs.siebel.dataset.read_tasks import Segment
from trailhouse.jobs.siebel.dataset.store import DatasetStore
from trailhouse.jobs.siebel.dataset.workers import Batches, PartitionedBatches
from trailhouse.jobs.siebel.temp_database import open_temp_database
from trailhouse.siebel.decoder import compute_fingerprints
from trailhouse.state import dedup_index
from trailhouse.warehouse.datasets import Chunk

# The status of a record whose id occurs more than once.
STATUS_SCHEMA = pa.schema({"n": pa.int64(), "status": pa.int32()})
# The id of a new record that resolves an earlier reject.
RESOLVED_ID_SCHEMA = pa.schema({"n": pa.int64(), "id": TEXT})
# A field of a record that the dataset already has, from a load with another filter.
LOADED_POSITION_SCHEMA = pa.schema({"n": pa.int64(), "field_position": pa.int32()})

# The schema of a chunk's index file, which is part of the stored format.
INDEX_SCHEMA = pa.schema(
    {
        "id": TEXT,
        "mark": pa.int64(),
        "digest": pa.int64(),
        "applied": pa.bool_(),
        "scope": pa.int64(),
        "audit_sid": pa.int64(),
    }
)
_CANDIDATE_SCHEMA = dedup_index.CANDIDATE_SCHEMA.append(pa.field("load_index", pa.int64()))
_LOADED_FIELD_SCHEMA = pa.schema({"id": TEXT, "field_position": pa.int32()})

# Up to this many candidates, each mapper of index entries reads them all, and sends only the entries that match one.
MAX_BROADCAST_CANDIDATES = 2_000_000
MIN_PARTITION_IDS = 100_000
MAX_PARTITION_IDS = 2_000_000

_FIND_REPEATED_IDS = """
    CREATE TABLE entries AS FROM stored_entries WHERE id IN (SELECT id FROM candidates);
    CREATE TABLE repeated_candidates AS
    SELECT * EXCLUDE (load_index), dense_rank() OVER (PARTITION BY id ORDER BY load_index) AS load_rank FROM candidates
    WHERE id IN (
        SELECT id FROM (SELECT id FROM candidates UNION ALL SELECT id FROM entries) GROUP BY id HAVING count(*) > 1
    )
"""
_RESOLVED_IDS_QUERY = """
    SELECT n, id FROM load_candidates
    WHERE digest IS NULL AND n NOT IN (SELECT n FROM duplicates)
        AND id IN (SELECT id FROM entries WHERE digest IS NOT NULL)
"""


@dataclass(frozen=True)
class DuplicateClassifier:
    """The mappers and the reducer for the `segments` of a load group, which are in record number order."""

    store: DatasetStore
    segments: Sequence[Segment]
    filter_scope: int | None
    partition_count: int

    @classmethod
    def for_segments(
        cls,
        store: DatasetStore,
        segments: Sequence[Segment],
        filter_scope: int | None,
        stored_chunks: Sequence[Chunk],
        parallelism: int,
    ) -> Self:
        candidate_count = sum(segment.record_count for segment in segments)
        if candidate_count <= MAX_BROADCAST_CANDIDATES:
            shuffled_count = 2 * candidate_count
        else:
            shuffled_count = candidate_count + sum(chunk.record_count for chunk in stored_chunks)
        partitions_for_memory = ceil(shuffled_count / MAX_PARTITION_IDS)
        partitions_for_speed = min(parallelism, candidate_count // MIN_PARTITION_IDS)
        return cls(store, segments, filter_scope, max(partitions_for_memory, partitions_for_speed))

    def create_mappers(
        self, load_indexes: Sequence[int], stored_chunks: Sequence[Chunk], parallelism: int
    ) -> list[Callable[[], PartitionedBatches]]:
        """Return the mappers. `load_indexes` has, for each segment, the position of its load in the commit order."""
        mappers: list[Callable[[], PartitionedBatches]] = [
            partial(self._map_candidates, segment, load_index)
            for segment, load_index in zip(self.segments, load_indexes, strict=True)
        ]
        broadcast = sum(segment.record_count for segment in self.segments) <= MAX_BROADCAST_CANDIDATES
        mapper_count = min(parallelism, len(stored_chunks)) if broadcast else len(stored_chunks)
        for index in range(mapper_count):
            mappers.append(partial(self._map_chunks, stored_chunks[index::mapper_count], only_matching=broadcast))
        return mappers

    def classify_partition(self, batches: Batches) -> PartitionedBatches:
        """Classify the candidates of one partition of ids, and yield the results by segment index."""
        batches_by_schema = group_batches_by_schema(batches)
        schemas = {
            "candidates": _CANDIDATE_SCHEMA,
            "stored_entries": INDEX_SCHEMA,
            "loaded_fields": _LOADED_FIELD_SCHEMA,
        }
        with open_temp_database() as connection:
            for name, schema in schemas.items():
                connection.register(name, pa.Table.from_batches(batches_by_schema[schema], schema))
            send_rows = partial(self._partition_by_segment, connection)
            yield from send_rows("SELECT n, field_position FROM candidates JOIN loaded_fields USING (id)")
            connection.execute(_FIND_REPEATED_IDS)
            load_ranks = connection.execute("SELECT DISTINCT load_rank FROM repeated_candidates ORDER BY 1").fetchall()
            duplicates_query = dedup_index.build_duplicates_query("entries", "load_candidates", self.filter_scope)
            entries_query = dedup_index.build_entries_query("load_candidates", "duplicates", self.filter_scope, 0)
            # Each load must see the entries of the loads before it, as if the loads ran one at a time.
            for (load_rank,) in load_ranks:
                connection.execute(f"""
                    CREATE OR REPLACE TABLE load_candidates AS FROM repeated_candidates WHERE load_rank = {load_rank};
                    CREATE OR REPLACE TABLE duplicates AS {duplicates_query}
                """)
                yield from send_rows("SELECT n, status FROM duplicates")
                yield from send_rows(_RESOLVED_IDS_QUERY)
                connection.execute(f"INSERT INTO entries {entries_query}")

    def _map_candidates(self, segment: Segment, load_index: int) -> PartitionedBatches:
        batches = self.store.read_batch_file(segment.candidates_file)
        return self._partition_by_id(
            batch.append_column("load_index", pa.repeat(load_index, batch.num_rows)) for batch in batches
        )

    def _map_chunks(self, chunks: Sequence[Chunk], only_matching: bool) -> PartitionedBatches:
        sources = {
            INDEX_SCHEMA: self._read_index_entries(chunks),
            _LOADED_FIELD_SCHEMA: self._read_loaded_fields(chunks),
        }
        for schema, batches in sources.items():
            yield from self._partition_by_id(self._select_matching_ids(schema, batches) if only_matching else batches)

    def _read_index_entries(self, chunks: Sequence[Chunk]) -> Batches:
        for chunk in chunks:
            # The chunk's scope overrides that of its valid records in the file, because a resync can change it.
            chunk_scope = pa.scalar(chunk.filter_scope, pa.int64())
            for entries in self.store.read_batch_file(chunk.index_file):
                scopes = pc.if_else(entries["digest"].is_null(), chunk_scope, pa.scalar(None, pa.int64()))
                yield entries.set_column(INDEX_SCHEMA.get_field_index("scope"), "scope", scopes)

    def _read_loaded_fields(self, chunks: Sequence[Chunk]) -> Batches:
        """Yield the keys of the rows in those of `chunks` that were loaded with another filter."""
        for chunk in chunks:
            if chunk.data_file is None or chunk.filter_scope in (None, self.filter_scope):
                continue
            if chunk.staged_file:
                path = self.store.get_work_path(chunk.staged_file)
            else:
                path = self.store.get_output_path(chunk.data_file)
            for batch in self.store.read_parquet_file(path, TRAIL_KEY):
                yield batch.rename_columns(_LOADED_FIELD_SCHEMA.names)

    def _select_matching_ids(self, schema: pa.Schema, batches: Batches) -> Batches:
        """Return the rows of `batches` whose id is that of a candidate."""
        ids = [
            batch["id"] for segment in self.segments for batch in self.store.read_batch_file(segment.candidates_file)
        ]
        with open_temp_database() as connection, arrow_sql.register_batches(schema, batches, connection):
            connection.register("candidates", pa.table({"id": pa.chunked_array(ids, TEXT)}))
            matches = connection.sql("FROM _batches WHERE id IN (SELECT id FROM candidates)").to_arrow_table()
        return list(matches.to_batches())

    def _partition_by_id(self, batches: Batches) -> PartitionedBatches:
        for batch in coalesce_batches(batches):
            hashes = compute_fingerprints(pa.repeat(1, batch.num_rows), batch["id"])
            yield from _split_batch(batch, hashes % self.partition_count)

    def _partition_by_segment(self, connection: duckdb.DuckDBPyConnection, query: str) -> PartitionedBatches:
        first_numbers = [segment.first_number for segment in self.segments]
        for batch in connection.sql(query).to_arrow_reader():
            yield from _split_batch(batch, np.searchsorted(first_numbers, batch["n"].to_numpy(), "right") - 1)


def group_batches_by_schema(batches: Batches) -> defaultdict[pa.Schema, list[pa.RecordBatch]]:
    batches_by_schema = defaultdict(list)
    for batch in batches:
        batches_by_schema[batch.schema].append(batch)
    return batches_by_schema


def _split_batch(batch: pa.RecordBatch, partitions: NDArray[np.integer]) -> PartitionedBatches:
    """Yield the rows of `batch` grouped by `partitions`, which has the partition index of each row."""
    sorted_batch = batch.take(np.argsort(partitions, kind="stable"))
    start = 0
    for partition, row_count in enumerate(np.bincount(partitions).tolist()):
        if row_count:
            yield partition, sorted_batch[start : start + row_count]
            start += row_count
