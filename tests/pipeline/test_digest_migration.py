"""The migration of reject digests to format 2."""

import pytest
import xxhash

from trailhouse.pipeline import compute_reject_digest
from trailhouse.warehouse import open_warehouse
from trailhouse.warehouse.migrations import format_2_reject_digests

REASON = "column amount: 'many' does not fit integer. Mend it, or set another type in columns"


@pytest.mark.parametrize("raw_record", ["1,many", "1,ma\0ny", "1,ma\\x00ny"], ids=["plain", "nul", "backslash"])
def test_digests_in_rejects_and_row_hash_index_are_recomputed(workspace, raw_record):
    workspace.configure(jobs={})
    old_digest = xxhash.xxh3_64_intdigest(f"{REASON}\n{raw_record}".encode()) >> 1
    erased_digest = 7
    with (
        open_warehouse(workspace.project.config, workspace.directory, write=True) as warehouse,
        warehouse.transaction(),
    ):
        rejects_table = warehouse.names.rejects
        index_table = warehouse.names.qualify_job_table("items", "ledger")
        stored_raw = raw_record if warehouse.supports_nul else raw_record.replace("\0", "\\x00")
        reject = {"job": "items", "reason": REASON, "code": "type", "raw": stored_raw, "digest": old_digest}
        erased_reject = reject | {"code": "erased", "raw": None, "digest": erased_digest}
        file_reject = reject | {"job": "sales", "digest": None}
        for audit_sid, row in enumerate([reject, reject, erased_reject, file_reject]):
            warehouse.insert_row(rejects_table, row | {"audit_sid": audit_sid})
        warehouse.execute(f"CREATE TABLE {index_table} (id integer, _reject bigint)")
        warehouse.execute(f"INSERT INTO {index_table} VALUES (1, {old_digest}), (2, {erased_digest}), (3, NULL)")

        format_2_reject_digests.migrate(warehouse)

        reject_rows = warehouse.fetch_all(f"SELECT digest FROM {rejects_table} ORDER BY audit_sid")
        index_rows = warehouse.fetch_all(f"SELECT _reject FROM {index_table} ORDER BY id")
    new_digest = compute_reject_digest(raw_record, "type")
    assert [digest for (digest,) in reject_rows] == [new_digest, new_digest, erased_digest, None]
    assert [digest for (digest,) in index_rows] == [new_digest, erased_digest, None]
