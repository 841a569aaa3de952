"""Rows of S_AUDIT_ITEM, in tables and in exports."""

import csv
import io

from trailhouse import FieldChange
from trailhouse.siebel.encoder import encode_log

AUDIT_ITEM_COLUMNS = {
    "ROW_ID": "varchar(15)",
    "RECORD_ID": "varchar(15)",
    "BUSCOMP_NAME": "varchar(75)",
    "OPERATION_CD": "varchar(30)",
    "OPERATION_DT": "timestamp",
    "USER_ID": "varchar(15)",
    "DB_LAST_UPD": "timestamp",
    "AUDIT_LOG": "text",
}
FIELD_CHANGES_QUERY = (
    "SELECT audit_row_id, field_name, old_value, new_value FROM trail ORDER BY audit_row_id, field_position"
)


def encode_audit_log(**fields):
    """Encode an AUDIT_LOG value from `FIELD=(old_value, new_value)` arguments."""
    return encode_log([FieldChange(name, old, new) for name, (old, new) in fields.items()])


def make_audit_row(row_id, at="2024-03-01 10:00:00", **overrides):
    values = [row_id, "R1", "Opportunity", "Modify", at, "U1", at, encode_audit_log(STATUS_CD=("Open", row_id))]
    return dict(zip(AUDIT_ITEM_COLUMNS, values, strict=True)) | overrides


def create_audit_item_table(source, **other_columns):
    columns = ", ".join(f"{name} {type_}" for name, type_ in (AUDIT_ITEM_COLUMNS | other_columns).items())
    source.execute(f"CREATE TABLE S_AUDIT_ITEM ({columns})")


def build_audit_insert(*rows):
    def format_literal(value):
        return "NULL" if value is None else "'" + str(value).replace("'", "''") + "'"

    values = ", ".join(f"({', '.join(map(format_literal, row.values()))})" for row in rows)
    return f"INSERT INTO S_AUDIT_ITEM ({', '.join(rows[0])}) VALUES {values}"


def build_csv_export(*rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def configure_trail_table_job(workspace, source, **job):
    workspace.configure(sources={"crm": source.url}, jobs={"trail": {"kind": "siebel", "source": "crm", **job}})


def configure_trail_export_job(workspace, **job):
    workspace.configure(jobs={"trail": {"kind": "siebel", "files": "exports/*", **job}})


def fetch_loaded_ids(workspace):
    return sorted(workspace.fetch_column("SELECT audit_row_id FROM trail WHERE field_position = 1"))


def get_run_row_counts(run):
    """Return the numbers of rows read, loaded, unchanged, filtered and rejected."""
    counts = run.counts
    return counts.rows_read, counts.rows_loaded, counts.rows_unchanged, counts.rows_filtered, counts.rows_rejected
