"""Tests of the file options."""

import pytest
from pydantic import ValidationError

from trailhouse.config import FileOptions


def test_field_list_declares_columns(duckdb_workspace):
    duckdb_workspace.write_file("a.csv", "7,Ann,1.50\n8,Too long,2\n")
    duckdb_workspace.write_file(
        "trailhouse.yml",
        """
        jobs:
          people:
            kind: file
            files: a.csv
            header: false
            columns:
              - !field {name: audit_sid, type: Long, generated: true}
              - !field {name: id, type: Long, size: 19, generated: false}
              - !field {name: name, type: String, size: 5}
              - !field {name: pay, type: BigDecimal, size: "9,2"}
        """,
    )
    duckdb_workspace.run()
    assert duckdb_workspace.fetch_rows("SELECT id, name, CAST(pay AS text), audit_sid FROM people") == [
        (7, "Ann", "1.50", 1)
    ]
    assert "does not fit varchar(5)" in duckdb_workspace.fetch_value("SELECT reason FROM rejects")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": [{"type": "Long"}]}, "give each !field a name"),
        ({"columns": [{"name": "a", "generated": "true"}]}, "only audit_sid can be generated"),
        ({"columns": [{"name": "a"}, {"name": "a"}]}, "two fields are named a"),
        ({"columns": {"a": "decimal"}}, "write decimal"),
        ({"encoding": "klingon"}, "not an encoding"),
        ({"delimiter": "||"}, "one ASCII character"),
        ({"delimiter": '"'}, "different characters"),
        ({"date_format": "MM/YYYY"}, "day, month and year"),
        ({"widths": "5,0"}, "greater than 0"),
    ],
)
def test_invalid_option_error_explains_fix(options, message):
    with pytest.raises(ValidationError, match=message):
        FileOptions(**options)
