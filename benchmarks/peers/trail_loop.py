"""The peers of the trail benchmarks: a plain Python decoder, alone and as the input of a DuckDB load.

Usage: python trail_loop.py (decode EXPORT DECODER | load EXPORT WAREHOUSE | write DECODED WAREHOUSE)
"""

import sys
import time

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

lazy from trailhouse.siebel.decoder import decode_logs

BATCH_SIZE = 1 << 15
FIELD_COLUMNS = [
    ("field_position", pa.int32()),
    ("field_name", pa.string()),
    ("field_kind", pa.string()),
    ("old_value", pa.string()),
    ("new_value", pa.string()),
]
# Each field kind, and the tags of the sections that hold its names, new values and old values.
SECTION_TAGS = (("column", "C", "N", "O"), ("joined", "J", "L", "K"))


def decode_in_python(logs):
    """Return a column of log indexes, followed by `FIELD_COLUMNS`. Lengths are in characters; nothing is validated."""
    columns = [[] for _ in range(1 + len(FIELD_COLUMNS))]
    log_indexes, positions, names, kinds, old_values, new_values = columns
    for log_index, log in enumerate(logs):
        offset = 0
        log_length = len(log)
        sections = {}
        while offset < log_length:
            separator = log.index("*", offset)
            offset = separator + 1 + int(log[offset:separator])
            values = sections[log[separator + 1]] = []
            for _ in range(int(log[separator + 2 : offset])):
                separator = log.index("*", offset)
                offset = separator + 1 + int(log[offset:separator])
                values.append(log[separator + 1 : offset] or None)
        last_position = 0
        for kind, names_tag, new_tag, old_tag in SECTION_TAGS:
            if field_count := len(sections.get(names_tag, ())):
                log_indexes += [log_index] * field_count
                positions += range(last_position + 1, last_position + field_count + 1)
                names += sections[names_tag]
                kinds += [kind] * field_count
                old_values += sections.get(old_tag) or [None] * field_count
                new_values += sections.get(new_tag) or [None] * field_count
                last_position += field_count
    return columns


def time_decoder(export_path, decoder_name):
    """Print the seconds that `decoder_name` ("loop" or "kernel") takes on one core, and the field count."""
    batches = pq.ParquetFile(export_path).iter_batches(BATCH_SIZE, columns=["AUDIT_LOG"])
    log_arrays = [batch["AUDIT_LOG"] for batch in batches]
    if decoder_name == "loop":
        log_lists = [logs.to_pylist() for logs in log_arrays]
        start_time = time.perf_counter()
        field_count = sum(len(decode_in_python(logs)[0]) for logs in log_lists)
    else:
        decode_logs(log_arrays[0][:1])  # Importing and compiling the kernel are not timed.
        start_time = time.perf_counter()
        field_count = sum(decode_logs(logs).fields.num_rows for logs in log_arrays)
    print(time.perf_counter() - start_time, field_count)


def load_into_duckdb(export_path, warehouse):
    """Decode while DuckDB writes on its own threads, with no history, audit row or duplicate check."""
    file = pq.ParquetFile(export_path)
    copied_columns = [field for field in file.schema_arrow if field.name != "AUDIT_LOG"]
    schema = pa.schema([*copied_columns, *FIELD_COLUMNS])

    def decode_batches():
        for batch in file.iter_batches(BATCH_SIZE):
            log_indexes, *field_columns = decode_in_python(batch["AUDIT_LOG"].to_pylist())
            repeated_rows = batch.drop_columns("AUDIT_LOG").take(log_indexes)
            yield pa.record_batch([*repeated_rows.columns, *field_columns], schema=schema)

    with duckdb.connect(warehouse) as connection:
        connection.register("decoded", pa.RecordBatchReader.from_batches(schema, decode_batches()))
        connection.execute("SET preserve_insertion_order = false; CREATE TABLE trail AS FROM decoded")


def write_decoded_rows(decoded_path, warehouse):
    """Write rows that are already decoded, which is the lower bound of a load."""
    with duckdb.connect(warehouse) as connection:
        connection.execute(f"SET preserve_insertion_order = false; CREATE TABLE trail AS FROM '{decoded_path}'")


if __name__ == "__main__":
    modes = {"decode": time_decoder, "load": load_into_duckdb, "write": write_decoded_rows}
    modes[sys.argv[1]](*sys.argv[2:])
