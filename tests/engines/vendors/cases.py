"""Column types of the engines that the tests cannot start, and their expected loaded values."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import NamedTuple


class TypeCase(NamedTuple):
    """A `declared` source type, a SQL `constant` of it, and the expected warehouse `type` and `value`.

    `listed` is the catalog's (type name, precision, scale), and `sent` is the value that the driver returns.
    Both are taken from the vendors' manuals.
    """

    declared: str
    constant: str
    listed: tuple
    sent: object
    type: str
    value: object


LONG_DECIMAL = "12345678901234567890.123456789"
MICROSECOND_TIMESTAMP_TEXT = "2024-03-01 10:00:00.123456"
NAIVE_TIMESTAMP = datetime(2024, 3, 1, 10, 0, 0, 123456)
UTC_TIMESTAMP = datetime(2024, 3, 1, 4, 30, 0, 500000, UTC)
UNSAFE_INTEGER = 2**53 + 1

# One case per line reads as a table.
# ruff: noqa: E501
# fmt: off
TYPE_CASES = {
    "oracle": [
        TypeCase("NUMBER(38,0)", f"{UNSAFE_INTEGER}", ("NUMBER", 38, 0), f"{UNSAFE_INTEGER}", "DECIMAL(38,0)", UNSAFE_INTEGER),
        TypeCase("NUMBER(4)", "-9999", ("NUMBER", 4, 0), "-9999", "SMALLINT", -9999),
        TypeCase("NUMBER(10)", "9999999999", ("NUMBER", 10, 0), "9999999999", "BIGINT", 9999999999),
        TypeCase("NUMBER(22,7)", "-0.5", ("NUMBER", 22, 7), "-.5", "DECIMAL(22,7)", Decimal("-0.5")),
        TypeCase("NUMBER", LONG_DECIMAL, ("NUMBER", None, None), LONG_DECIMAL, "DECIMAL(38,9)", Decimal(LONG_DECIMAL)),
        TypeCase("NUMBER", "1e70", ("NUMBER", None, None), "1E+70", "VARCHAR", "1E+70"),
        TypeCase("NUMBER(5,-2)", "1200", ("NUMBER", 5, -2), "1200", "BIGINT", 1200),
        TypeCase("FLOAT", "0.1", ("FLOAT", 126, None), ".1", "DECIMAL(38,1)", Decimal("0.1")),
        TypeCase("BINARY_DOUBLE", "0.1d", ("BINARY_DOUBLE", None, None), 0.1, "DOUBLE", 0.1),
        TypeCase("VARCHAR2(9)", "''", ("VARCHAR2", None, None), None, "VARCHAR", None),
        TypeCase("VARCHAR2(9)", "' '", ("VARCHAR2", None, None), b" ", "VARCHAR", " "),
        TypeCase("CHAR(3)", "'a'", ("CHAR", None, None), b"a  ", "VARCHAR", "a  "),
        TypeCase("NVARCHAR2(9)", r"UNISTR('\6771')", ("NVARCHAR2", None, None), "東", "VARCHAR", "東"),
        TypeCase("RAW(2)", "HEXTORAW('00FF')", ("RAW", None, None), b"\0\xff", "BLOB", b"\0\xff"),
        TypeCase("DATE", "DATE '1000-01-01' + 0.5", ("DATE", None, None), "1000-01-01 12:00:00", "TIMESTAMP",
             datetime(1000, 1, 1, 12)),
        TypeCase("TIMESTAMP(9)", f"TIMESTAMP '{MICROSECOND_TIMESTAMP_TEXT}789'", ("TIMESTAMP(9)", None, 9), f"{MICROSECOND_TIMESTAMP_TEXT}789", "TIMESTAMP", NAIVE_TIMESTAMP),
        TypeCase("TIMESTAMP WITH TIME ZONE", "TIMESTAMP '2024-03-01 10:00:00.5 +05:30'",
             ("TIMESTAMP(6) WITH TIME ZONE", None, 6), "2024-03-01 04:30:00.500000+00:00", "TIMESTAMP WITH TIME ZONE",
             UTC_TIMESTAMP),
        TypeCase("INTERVAL YEAR TO MONTH", "INTERVAL '1-2' YEAR TO MONTH", ("INTERVAL YEAR(2) TO MONTH", 2, 0), "+01-02",
             "VARCHAR", "+01-02"),
        TypeCase("CLOB", "TO_CLOB(RPAD('x', 4000, 'x')) || 'x'", ("CLOB", None, None), "x" * 4001, "VARCHAR", "x" * 4001),
        TypeCase("XMLTYPE", "XMLTYPE('<a/>')", ("XMLTYPE", None, None), "<a/>", "VARCHAR", "<a/>"),
    ],
    "mssql": [
        TypeCase("bigint", f"{UNSAFE_INTEGER}", ("bigint", 19, 0), UNSAFE_INTEGER, "BIGINT", UNSAFE_INTEGER),
        TypeCase("tinyint", "255", ("tinyint", 3, 0), 255, "SMALLINT", 255),
        TypeCase("bit", "1", ("bit", 1, 0), True, "BOOLEAN", True),
        TypeCase("decimal(38,9)", LONG_DECIMAL, ("decimal", 38, 9), LONG_DECIMAL, "DECIMAL(38,9)", Decimal(LONG_DECIMAL)),
        TypeCase("money", "-922337203685477.5807", ("money", 19, 4), "-922337203685477.5807", "DECIMAL(19,4)",
             Decimal("-922337203685477.5807")),
        TypeCase("float", "0.1", ("float", 53, 0), 0.1, "DOUBLE", 0.1),
        TypeCase("varchar(9)", "''", ("varchar", 0, 0), "", "VARCHAR", ""),
        TypeCase("nchar(3)", "N'東'", ("nchar", 0, 0), "東  ", "VARCHAR", "東  "),
        TypeCase("ntext", "N'a '", ("ntext", 0, 0), "a ", "VARCHAR", "a "),
        TypeCase("varbinary(max)", "0x00FF", ("varbinary", 0, 0), b"\0\xff", "BLOB", b"\0\xff"),
        TypeCase("date", "'10000101'", ("date", 10, 0), "1000-01-01", "DATE", date(1000, 1, 1)),
        TypeCase("time", "'23:59:59.999999'", ("time", 16, 7), "23:59:59.9999990", "TIME", time(23, 59, 59, 999999)),
        TypeCase("datetime", "'2024-03-01T10:00:00.002'", ("datetime", 23, 3), "2024-03-01 10:00:00.003", "TIMESTAMP",
             datetime(2024, 3, 1, 10, 0, 0, 3000)),
        TypeCase("datetime2", f"'{MICROSECOND_TIMESTAMP_TEXT}7'", ("datetime2", 27, 7), f"{MICROSECOND_TIMESTAMP_TEXT}7", "TIMESTAMP", NAIVE_TIMESTAMP),
        TypeCase("datetimeoffset", "'2024-03-01 10:00:00.5 +05:30'", ("datetimeoffset", 34, 7),
             "2024-03-01 04:30:00.5000000 +00:00", "TIMESTAMP WITH TIME ZONE", UTC_TIMESTAMP),
        TypeCase("uniqueidentifier", "0x00", ("uniqueidentifier", 0, 0), "00000000-0000-0000-0000-000000000000", "VARCHAR",
             "00000000-0000-0000-0000-000000000000"),
    ],
    "db2": [
        TypeCase("BIGINT", f"{UNSAFE_INTEGER}", ("BIGINT", 8, 0), UNSAFE_INTEGER, "BIGINT", UNSAFE_INTEGER),
        TypeCase("BOOLEAN", "TRUE", ("BOOLEAN", 1, 0), 1, "BOOLEAN", True),
        TypeCase("DECIMAL(31,9)", LONG_DECIMAL, ("DECIMAL", 31, 9), LONG_DECIMAL, "DECIMAL(31,9)", Decimal(LONG_DECIMAL)),
        TypeCase("DECFLOAT", LONG_DECIMAL, ("DECFLOAT", 16, 0), LONG_DECIMAL, "DECIMAL(38,9)", Decimal(LONG_DECIMAL)),
        TypeCase("DECFLOAT", "DECFLOAT('1.5E-9')", ("DECFLOAT", 16, 0), "1.5E-9", "DECIMAL(38,10)", Decimal("1.5E-9")),
        TypeCase("DOUBLE", "0.1E0", ("DOUBLE", 8, 0), 0.1, "DOUBLE", 0.1),
        TypeCase("CHAR(3)", "'a'", ("CHARACTER", 3, 0), "a  ", "VARCHAR", "a  "),
        TypeCase("VARGRAPHIC(9)", "'東'", ("VARGRAPHIC", 9, 0), "東", "VARCHAR", "東"),
        TypeCase("VARCHAR(2) FOR BIT DATA", "X'00FF'", ("VARBINARY", 2, 0), b"\0\xff", "BLOB", b"\0\xff"),
        TypeCase("DATE", "'1000-01-01'", ("DATE", 4, 0), date(1000, 1, 1), "DATE", date(1000, 1, 1)),
        TypeCase("TIME", "'23:59:59'", ("TIME", 3, 0), "23:59:59", "TIME", time(23, 59, 59)),
        TypeCase("TIMESTAMP(12)", f"'{MICROSECOND_TIMESTAMP_TEXT}789000'", ("TIMESTAMP", 13, 12), f"{MICROSECOND_TIMESTAMP_TEXT}789", "TIMESTAMP", NAIVE_TIMESTAMP),
        TypeCase("CLOB", "'x'", ("CLOB", 1048576, 0), "x", "VARCHAR", "x"),
        TypeCase("XML", "'<a/>'", ("XML", 0, 0), "<a/>", "VARCHAR", "<a/>"),
    ],
    "hana": [
        TypeCase("BIGINT", f"{UNSAFE_INTEGER}", ("BIGINT", 19, 0), UNSAFE_INTEGER, "BIGINT", UNSAFE_INTEGER),
        TypeCase("BOOLEAN", "TRUE", ("BOOLEAN", 1, None), True, "BOOLEAN", True),
        TypeCase("DECIMAL(17,2)", "-0.5", ("DECIMAL", 17, 2), Decimal("-0.5"), "DECIMAL(17,2)", Decimal("-0.5")),
        TypeCase("DECIMAL", LONG_DECIMAL, ("DECIMAL", 34, None), Decimal(LONG_DECIMAL), "DECIMAL(38,9)", Decimal(LONG_DECIMAL)),
        TypeCase("DOUBLE", "0.1", ("DOUBLE", 15, None), 0.1, "DOUBLE", 0.1),
        TypeCase("NVARCHAR(9)", "'007'", ("NVARCHAR", 9, None), "007", "VARCHAR", "007"),
        TypeCase("VARBINARY(2)", "X'00FF'", ("VARBINARY", 2, None), memoryview(b"\0\xff"), "BLOB", b"\0\xff"),
        TypeCase("DATE", "'2024-03-01'", ("DATE", 10, None), date(2024, 3, 1), "DATE", date(2024, 3, 1)),
        TypeCase("SECONDDATE", "'2024-03-01 10:00:00'", ("SECONDDATE", 19, None), datetime(2024, 3, 1, 10), "TIMESTAMP",
             datetime(2024, 3, 1, 10)),
        TypeCase("TIMESTAMP", f"'{MICROSECOND_TIMESTAMP_TEXT}7'", ("TIMESTAMP", 27, 7), f"{MICROSECOND_TIMESTAMP_TEXT}7", "TIMESTAMP", NAIVE_TIMESTAMP),
        TypeCase("NCLOB", "'x'", ("NCLOB", 2147483647, None), "x", "VARCHAR", "x"),
    ],
}
# fmt: on


def fetch_loaded_values(workspace, job, cases):
    """Return the type and value of the columns c0, c1, ... in the loaded row with id 1."""
    found = []
    [row] = workspace.project.sql(f"SELECT * FROM {job} WHERE id = 1")
    for number, _ in enumerate(cases):
        found.append((workspace.fetch_value(f"SELECT typeof(c{number}) FROM {job} LIMIT 1"), row[f"c{number}"]))
    return found
