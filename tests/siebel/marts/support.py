"""Builders of audit rows and trail jobs, and helpers for report results."""

import itertools
from datetime import datetime, timedelta

from tests.support.trail import build_csv_export, encode_audit_log, make_audit_row

_sequence = itertools.count(1)


def make_timestamp(day):
    """Return 10:00 on `day`, where day 1 is 1 March 2024."""
    return datetime(2024, 2, 29, 10) + timedelta(days=day)


def make_audit_event(day, record="R1", operation="Modify", user="U1", **fields):
    """Return an audit row for `day`. Each of `fields` is a pair of old and new value.

    Rows of one day are in call order. ROW_ID decreases with each call, so that ordering by it gives a wrong result.
    """
    number = next(_sequence)
    columns = {"RECORD_ID": record, "OPERATION_CD": operation, "USER_ID": user, "AUDIT_LOG": encode_audit_log(**fields)}
    changed_at = day and make_timestamp(day)
    return make_audit_row(f"1-{10**6 - number}", changed_at, ITEM_IDEN_NUM=number, TBL_NAME="S_OPTY", **columns)


def load_audit_rows(workspace, *rows, job="trail"):
    workspace.write_file(f"{job}/{next(_sequence)}.csv", build_csv_export(*rows))
    return workspace.run(job)


def build_trail_job(job="trail", **settings):
    return {job: {"kind": "siebel", "files": f"{job}/*.csv", **settings}}


def run_report(workspace, kind, **parameters):
    return workspace.project.report(kind, **parameters)


def to_tuples(rows, *columns):
    return [tuple(row[name] for name in columns or row) for row in rows]
