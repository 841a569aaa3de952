"""The trail workload: audit rows with about 3.15 fields and 160 bytes of log each, including non-ASCII text."""

import itertools
import sqlite3
from contextlib import closing
from functools import partial

import pyarrow.parquet as pq

from benchmarks.table_data import connect_duckdb
from benchmarks.workspace import generate_once

_PARTITION_COUNT = 4

COLUMNS = """
    ROW_ID varchar(15), ITEM_IDEN_NUM bigint, BUSCOMP_NAME varchar(75), TBL_NAME varchar(30), RECORD_ID varchar(15),
    OPERATION_CD varchar(30), OPERATION_DT timestamp, USER_ID varchar(15), DB_LAST_UPD timestamp, AUDIT_LOG text
"""

_CREATE_TRAIL_VIEW = """
    CREATE MACRO choose_value(choices, seed) AS choices[1 + CAST(hash(seed) % len(choices) AS int)];
    CREATE MACRO format_id(n) AS '1-' || to_base(CAST(n AS bigint), 36);
    CREATE MACRO encode_token(text) AS length(text) || '*' || text;
    CREATE MACRO encode_section(tag, texts) AS
        encode_token(tag || len(texts))
        || array_to_string(list_transform(texts, lambda text: encode_token(text)), '');
    CREATE MACRO field_value(field, seed) AS CASE field % 8
        WHEN 0 THEN choose_value(['Open', 'Won', 'Lost', 'Pending', ''], seed)
        WHEN 1 THEN CAST(hash(seed) % 21 * 5 AS text)
        WHEN 2 THEN CAST(hash(seed) % 900000 AS text) || '.50'
        WHEN 3 THEN format_id(hash(seed) % 5000 + 50000)
        WHEN 4 THEN strftime(TIMESTAMP '2024-01-01' + to_days(CAST(hash(seed) % 900 AS int)), '%m/%d/%Y %H:%M:%S')
        WHEN 5 THEN choose_value(['Zürich', 'Leeds', 'Ohio', 'Lyon', 'Perth', 'Cork', 'Turin', '東京'], seed)
                    || ' office'
        ELSE choose_value(['Call back, 2* quotes sent', 'Waiting for the purchase', 'Moved to next quarter'], seed)
             || ' #' || hash(seed + 1) % 100000
    END;
    CREATE MACRO field_name(field) AS [
        'STATUS_CD', 'SUM_WIN_PROB', 'SUM_REVN_AMT', 'CURR_STG_ID', 'SUM_EFFECTIVE_DT', 'LOC', 'DESC_TEXT', 'X_COMMENT'
    ][1 + field % 8];
    CREATE VIEW trail AS
    SELECT format_id(100000000 + (i * 7919) % 1000000007) AS ROW_ID,
           i AS ITEM_IDEN_NUM,
           ['Opportunity', 'Account', 'Contact'][1 + record % 3] AS BUSCOMP_NAME,
           ['S_OPTY', 'S_ORG_EXT', 'S_CONTACT'][1 + record % 3] AS TBL_NAME,
           format_id(record + 1000000) AS RECORD_ID,
           CASE WHEN i % 12 = 0 THEN 'New Record' ELSE 'Modify' END AS OPERATION_CD,
           TIMESTAMP '2024-01-01' + to_seconds(i * 31536000 // {row_count}) AS OPERATION_DT,
           format_id(hash(i + 2) % 400 + 9000) AS USER_ID,
           OPERATION_DT AS DB_LAST_UPD,
           encode_section('C', list_transform(fields, lambda field: field_name(field)))
           || encode_section('N', list_transform(fields, lambda field: field_value(field, i * 64 + field)))
           || encode_section('O', list_transform(fields, lambda field: field_value(field, i * 64 + 32 + field)))
           AS AUDIT_LOG
    FROM (
        SELECT i, CAST(hash(i + 1) % ({row_count} // 8 + 1) AS bigint) AS record,
               choose_value([1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 5, 5, 6, 6], i) AS field_count,
               range(i % 8, i % 8 + field_count) AS fields
        FROM range({row_count}) numbers(i)
    )
"""


def build_checksum_query(id_column, relation):
    """Return a query whose result is equal for two relations that have the same decoded fields."""
    columns = f"{id_column}, record_id, operation_dt, field_position, field_name, old_value, new_value"
    return f"SELECT count(*), sum(hash({columns})) FROM {relation}"


def generate_export(row_count, extension="parquet"):
    """Return one file that has the trail, in the format that `extension` names."""
    return generate_once(f"trail-{row_count}.{extension}", partial(_write_export, row_count))


def generate_partitioned_export(row_count, copy_count=1):
    """Return a directory of Parquet files that has `copy_count` copies of the trail, each with distinct IDs."""
    partitions = generate_once(f"trail-{row_count}", partial(_write_partitions, row_count))
    return generate_once(f"trail-{row_count}x{copy_count}", partial(_write_copies, partitions, copy_count))


def generate_sqlite_database(row_count):
    return generate_once(f"trail-{row_count}.db", partial(_write_sqlite_database, generate_export(row_count)))


def _write_export(row_count, path):
    with connect_duckdb() as connection:
        connection.execute(_CREATE_TRAIL_VIEW.format(row_count=row_count))
        connection.execute(f"COPY trail TO '{path}'")


def _write_partitions(row_count, directory):
    directory.mkdir()
    with connect_duckdb() as connection:
        connection.execute(_CREATE_TRAIL_VIEW.format(row_count=row_count))
        for index in range(_PARTITION_COUNT):
            start = row_count * index // _PARTITION_COUNT
            end = row_count * (index + 1) // _PARTITION_COUNT
            query = f"FROM trail WHERE ITEM_IDEN_NUM >= {start} AND ITEM_IDEN_NUM < {end}"
            connection.execute(f"COPY ({query}) TO '{directory}/{index}.parquet'")


def _write_copies(source_directory, copy_count, directory):
    directory.mkdir()
    with connect_duckdb() as connection:
        for source_path, index in itertools.product(source_directory.iterdir(), range(copy_count)):
            new_ids = ", ".join(f"'{index}' || {column}[2:] AS {column}" for column in ("ROW_ID", "RECORD_ID"))
            query = f"SELECT * REPLACE ({new_ids}) FROM '{source_path}'"
            connection.execute(f"COPY ({query}) TO '{directory}/{index}-{source_path.name}'")


def _write_sqlite_database(export_path, path):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(f"CREATE TABLE S_AUDIT_ITEM ({COLUMNS})")
        for batch in pq.ParquetFile(export_path).iter_batches():
            columns = [column.cast("string").to_pylist() for column in batch.columns]
            placeholders = ", ".join("?" * len(columns))
            connection.executemany(f"INSERT INTO S_AUDIT_ITEM VALUES ({placeholders})", zip(*columns, strict=True))
        connection.execute("CREATE INDEX cursor_index ON S_AUDIT_ITEM (DB_LAST_UPD)")
