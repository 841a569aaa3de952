"""The marts match a Python reference model, regardless of the order and batching of the events."""

from collections import Counter, namedtuple
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.siebel.marts.support import build_trail_job, load_audit_rows, make_timestamp, run_report, to_tuples
from tests.support.trail import encode_audit_log, make_audit_row

Event = namedtuple("Event", "time item_number row_id buscomp record operation user fields")
MARTS = ["trail_fact", "trail_latest", "trail_durations", "dim_date", "dim_user", "dim_record", "dim_field"]
LOAD_DEPENDENT_COLUMNS = {"audit_sid", "_row_id"}
FIELDS = ["STATUS_CD", "SUM_WIN_PROB"]
OPPORTUNITIES = [("Opportunity", "R1"), ("Opportunity", "R2"), ("Opportunity", "R3")]
RECORDS = [*OPPORTUNITIES, ("Account", "R1")]


def make_random_event(rng, row_id):
    """Return an event from a small domain, so that ties, repeated values and broken chains are frequent."""
    values = [None, "10", "20", "30"]
    time = make_timestamp(rng.randint(1, 6))
    item_number = rng.choice([None, 2, 10])
    buscomp, record = rng.choice(RECORDS)
    operation = rng.choice(["Modify"] * 7 + ["New Record", "Copy Record", "Delete", "Delete (Merge Record)"])
    user = rng.choice(["U1", "U2"])
    fields = {name: (rng.choice(values), rng.choice(values)) for name in rng.sample(FIELDS, rng.randint(0, 2))}
    return Event(time, item_number, row_id, buscomp, record, operation, user, fields)


@st.composite
def trails(draw):
    """Generate events, and the same events shuffled, partly duplicated and split into batches."""
    rng = draw(st.randoms(use_true_random=True))
    row_ids = [f"1-{prefix}{digit}" for prefix in ("", *"19AZ") for digit in "0123456789ABYZ"]
    events = [make_random_event(rng, row_id) for row_id in rng.sample(row_ids, rng.randint(20, 50))]
    shuffled = events + rng.sample(events, 5)
    rng.shuffle(shuffled)
    boundaries = [0, *sorted(rng.sample(range(1, len(shuffled)), rng.randint(1, 3))), len(shuffled)]
    return events, [shuffled[start:end] for start, end in pairwise(boundaries)]


def is_delete(event):
    return event.operation.startswith("Delete")


def group_by_record(events):
    ordered = sorted(events, key=lambda event: (event.time, event.item_number or 0, len(event.row_id), event.row_id))
    return {key: [event for event in ordered if (event.buscomp, event.record) == key] for key in RECORDS}


def compute_periods(history, field):
    """Yield (value, entered_at, entered_by, left_at, left_by, next_value, deleted, chain_broken) for each period."""
    has_field = any(field in event.fields for event in history)
    events = [event for event in history if field in event.fields or (has_field and is_delete(event))]
    current = None
    for event in events:
        old_value, new_value = event.fields.get(field, (None, None))
        deleted = is_delete(event)
        if event is events[0] and (deleted or event.operation == "Modify"):
            current = (old_value, None, None)
        if event.operation == "Modify" and current and current[0] == old_value == new_value:
            continue
        if current and any(current):
            chain_broken = old_value != current[0] and not (deleted and old_value is None)
            yield (*current, event.time, event.user, None if deleted else new_value, deleted, chain_broken)
        current = None if deleted else (new_value, event.time, event.user)
    if current and any(current):
        yield (*current, None, None, None, False, False)


def compute_value_as_of(history, field, as_of):
    # An event without fields is relevant only if it is a delete, or a creation after `as_of`.
    events = [
        event
        for event in history
        if event.fields or is_delete(event) or (event.time > as_of and event.operation != "Modify")
    ]
    if events and events[0].time > as_of and events[0].operation.endswith(" Record"):
        return None
    past_events = [event for event in events if event.time <= as_of and (field in event.fields or is_delete(event))]
    if not past_events:
        return next((event.fields[field][0] for event in events if field in event.fields), None)
    last_event = past_events[-1]
    return None if is_delete(last_event) else last_event.fields[field][1]


def to_audit_row(event):
    row = make_audit_row(
        event.row_id, event.time, ITEM_IDEN_NUM=event.item_number, BUSCOMP_NAME=event.buscomp, RECORD_ID=event.record
    )
    return row | {
        "OPERATION_CD": event.operation,
        "USER_ID": event.user,
        "AUDIT_LOG": encode_audit_log(**event.fields),
        "TBL_NAME": None if event.row_id[-1] in "01AB" else f"S_{event.buscomp}",
    }


def load_batches(workspace, batches):
    workspace.configure(jobs=build_trail_job())
    for batch in batches:
        load_audit_rows(workspace, *map(to_audit_row, batch))
    return workspace


def read_marts(workspace):
    marts = {}
    for name in MARTS:
        rows = workspace.project.sql(f"SELECT * FROM {name}")
        columns = sorted(set(rows.schema.names) - LOAD_DEPENDENT_COLUMNS)
        marts[name] = Counter(to_tuples(rows, *columns))
    return marts


def check_durations(workspace, histories):
    expected = []
    for key in sorted(histories):
        for field in FIELDS:
            for period in compute_periods(histories[key], field):
                _, entered_at, _, left_at, *_ = period
                days = (left_at - entered_at).days if entered_at and left_at else None
                expected.append((*key, field, *period, days))
    actual = workspace.fetch_rows("""
        SELECT buscomp_name, record_id, field_name, value, entered_at, entered_by, left_at, left_by, next_value,
               deleted, chain_broken, days
        FROM trail_durations ORDER BY buscomp_name, record_id, field_name, period_order
    """)
    assert actual == expected


def check_flows_report(workspace, histories):
    expected = Counter(
        (value, "(deleted)" if deleted else next_value or "(empty)")
        for key in OPPORTUNITIES
        for value, _, _, left_at, _, next_value, deleted, _ in compute_periods(histories[key], FIELDS[0])
        if value and left_at
    )
    assert {(row["stage"], row["next_stage"]): row["moves"] for row in run_report(workspace, "flows")} == expected


def check_latest(workspace, histories):
    row_ids = {(*key, field): event.row_id for key in histories for event in histories[key] for field in event.fields}
    actual = workspace.fetch_rows("SELECT buscomp_name, record_id, field_name, audit_row_id FROM trail_latest")
    assert sorted(actual) == sorted((*key, row_id) for key, row_id in row_ids.items())


def check_facts(workspace, events):
    expected = Counter(
        (event.time.date(), event.user, event.buscomp, event.record, field, new_value and int(new_value))
        for event in events
        for field, (_, new_value) in (event.fields or {None: (None, None)}).items()
    )
    actual = workspace.fetch_rows("""
        SELECT d.date, u.user_id, r.buscomp_name, r.record_id, c.field_name, new_number
        FROM trail_fact JOIN dim_date d USING (date_key) JOIN dim_user u USING (user_key)
        JOIN dim_record r USING (record_key) JOIN dim_field c USING (field_key)
    """)
    assert Counter(actual) == expected


def check_pipeline_report(workspace, histories, as_of):
    expected = []
    for buscomp, record in OPPORTUNITIES:
        stage, probability = (compute_value_as_of(histories[buscomp, record], field, as_of) for field in FIELDS)
        if stage or probability:
            expected.append((record, stage, probability and int(probability)))
    assert to_tuples(run_report(workspace, "pipeline", as_of=as_of), "record_id", "stage", "probability") == expected


@settings(max_examples=5)
@given(trail=trails())
def test_marts_match_model_in_any_load_order(workspace, create_workspace, trail):
    events, batches = trail
    single_load_site = load_batches(create_workspace("duckdb"), [events])
    batched_site = load_batches(create_workspace(workspace.engine), batches)
    assert read_marts(batched_site) == read_marts(single_load_site)

    histories = group_by_record(events)
    check_durations(batched_site, histories)
    check_flows_report(batched_site, histories)
    check_latest(batched_site, histories)
    check_facts(batched_site, events)
    for day in (0, 3):
        check_pipeline_report(batched_site, histories, make_timestamp(day))
