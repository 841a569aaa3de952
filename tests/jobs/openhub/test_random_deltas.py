"""Records that arrive shuffled and repeated must give the same table as if they were applied in order."""

import random
from decimal import Decimal
from itertools import pairwise

import pytest

from tests.jobs.openhub.support import (
    clear_hub_table,
    configure_hub_file_job,
    configure_hub_table_job,
    fetch_orders,
    insert_hub_rows,
    load_hub_file,
    run_and_count_rows,
)

SETTINGS = {
    "images": {},
    "additions": {"key_figures": "AMOUNT"},
    "groups": {"key_figures": "AMOUNT", "delete_key": "STATUS"},
}


def compute_expected_rows(records, by_group):
    rows = {}
    for *_, mode, doc, status, amount in sorted(records):
        if mode in ("", "N"):
            rows[doc] = status, amount
        elif mode == "A":
            old_status, old_amount = rows.get(doc, (None, 0))
            rows[doc] = status or old_status, old_amount + amount
        elif mode != "X":
            rows = {key: row for key, row in rows.items() if (row[0] != status if by_group else key != doc)}
    return sorted((doc, *row) for doc, row in rows.items())


def generate_records(rng, variant, unit):
    """Return random records. In the "groups" variant, only keys that receive no additions move between groups."""
    modes = ["", "", "N", "X", "R", "D"]
    if variant != "images":
        modes += ["A"] * 6
    records = []
    for request in rng.sample([9, 10, 11, 10**22 + 1, 10**22 + 2], 4):
        for package in (2, 10):
            for record in rng.sample(range(1, 30), 20):
                mode = rng.choice(modes)
                doc = rng.randrange(15 if mode == "A" else 30)
                status = f"s{rng.randrange(15)}"
                if variant == "groups" and doc < 15:
                    status = f"s{doc // 2}"
                elif mode == "A" and rng.random() < 0.6:
                    status = None
                amount = rng.randint(-999, 999) * unit
                records.append((request, package, record, mode, doc, status, amount))
    return records


def generate_batches(rng, records):
    """Shuffle packages and single records, and yield the new, repeated and cumulative records of each batch."""
    package_ranks = {record[:2]: rng.random() for record in records}
    arrival_order = sorted(
        records, key=lambda record: rng.random() if rng.random() < 0.3 else package_ranks[record[:2]]
    )
    boundaries = [0, *sorted(rng.sample(range(1, len(arrival_order)), 4)), len(arrival_order)]
    for start, stop in pairwise(boundaries):
        repeated_records = rng.sample(arrival_order[:start], rng.randint(0, start))
        yield arrival_order[start:stop], repeated_records, arrival_order[:stop]


@pytest.mark.parametrize("variant", SETTINGS)
def test_file_deltas_match_model(workspace, variant):
    rng = random.Random(f"{variant} {workspace.engine}")
    configure_hub_file_job(workspace, **SETTINGS[variant])
    for new_records, repeated_records, delivered_records in generate_batches(
        rng, generate_records(rng, variant, Decimal("0.01"))
    ):
        lines = [
            ",".join("" if value is None else str(value) for value in record)
            for record in new_records + repeated_records
        ]
        rng.shuffle(lines)
        assert load_hub_file(workspace, "delta", *lines) == (len(new_records), len(repeated_records), 0, 0)
        assert fetch_orders(workspace) == compute_expected_rows(delivered_records, variant == "groups")


def test_table_deltas_match_model(workspace, source):
    variant = "groups" if source.engine == "sqlite" else "additions"
    rng = random.Random(f"{variant} {workspace.engine} {source.engine}")
    configure_hub_table_job(workspace, source, **SETTINGS[variant])
    for new_records, repeated_records, delivered_records in generate_batches(rng, generate_records(rng, variant, 1)):
        records = new_records
        if rng.random() < 0.4:
            clear_hub_table(source)
            records = new_records + repeated_records
        insert_hub_rows(source, *((str(request), str(package), *values) for request, package, *values in records))
        assert run_and_count_rows(workspace)[0] == len(new_records)
        assert fetch_orders(workspace) == compute_expected_rows(delivered_records, variant == "groups")
