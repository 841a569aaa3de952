"""Recomputes the digests by which table jobs recognize their standing rejects.

Format 1 hashed a reject's reason and raw record, so rewording a message recorded the reject again. Format 2 hashes its
code and raw record. The digests are stored in `rejects.digest`, and in the `_reject` column of each row hash index.
"""

from collections.abc import Iterator

lazy import pyarrow as pa
lazy import xxhash

from trailhouse.engines.base.warehouse import Warehouse


def migrate(warehouse: Warehouse) -> None:
    names = warehouse.names
    # An erased reject has no raw record left, and keeps its digest.
    recomputable_rejects = f"{names.rejects} WHERE digest IS NOT NULL AND raw IS NOT NULL"
    jobs = [job for (job,) in warehouse.fetch_all(f"SELECT DISTINCT job FROM {recomputable_rejects}")]
    if not jobs:
        return
    rejects = warehouse.stream_query(f"SELECT digest, reason, code, raw FROM {recomputable_rejects}")
    schema = pa.schema({"old_digest": pa.int64(), "new_digest": pa.int64()})

    def compute_digest_pairs() -> Iterator[pa.RecordBatch]:
        for batch in rejects.batches():
            new_digests = [_compute_new_digest(**reject) for reject in batch.to_pylist()]
            yield pa.record_batch([batch["digest"], new_digests], schema=schema)

    digest_pairs = "(SELECT DISTINCT old_digest, new_digest FROM _reject_digests) d"
    with warehouse.stage_batches("_reject_digests", schema, compute_digest_pairs()):
        warehouse.execute(
            f"UPDATE {names.rejects} r SET digest = d.new_digest FROM {digest_pairs} WHERE r.digest = d.old_digest"
        )
        for job in jobs:
            if warehouse.get_job_table_schema(job, "ledger") is not None:
                warehouse.execute(f"""
                    UPDATE {names.qualify_job_table(job, "ledger")} entry SET _reject = d.new_digest
                    FROM {digest_pairs} WHERE entry._reject = d.old_digest
                """)


def _compute_new_digest(digest: int, reason: str, code: str, raw: str) -> int:
    # PostgreSQL stores U+0000 as the text \x00, but the digest is of the original record.
    unescaped_raw = raw.replace("\\x00", "\0")
    if unescaped_raw != raw and _hash_reject(reason, raw) != digest:
        return _hash_reject(code, unescaped_raw)
    return _hash_reject(code, raw)


def _hash_reject(prefix: str, raw: str) -> int:
    """Return the digest of format 1 if `prefix` is the reject's reason, and that of format 2 if it is its code."""
    return xxhash.xxh3_64_intdigest(f"{prefix}\n{raw}".encode(errors="replace")) >> 1
