"""The peer of the Spark benchmarks: the plain Python decoder as a UDF, compared with `trailhouse.spark.decode`.

Usage: python spark_udf.py (write MASTER EXPORTS OUTPUT | decode MASTER EXPORTS REPEATS)
"""

import os
import sys
import time

from pyspark.sql import SparkSession, functions

lazy from trailhouse.spark import decode

FIELDS_TYPE = "array<struct<field_position:int,field_name:string,field_kind:string,old_value:string,new_value:string>>"
# Each field kind, and the tags of the sections that hold its names, new values and old values.
SECTION_TAGS = (("column", "C", "N", "O"), ("joined", "J", "L", "K"))
SESSION_SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.log.level": "OFF",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}


def decode_log(log):
    """Return the fields of `log` as `FIELDS_TYPE`. Lengths are in characters, and nothing is validated."""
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
    fields = []
    for kind, names_tag, new_tag, old_tag in SECTION_TAGS:
        if names := sections.get(names_tag):
            nulls = [None] * len(names)
            old_values = sections.get(old_tag) or nulls
            new_values = sections.get(new_tag) or nulls
            for name, old_value, new_value in zip(names, old_values, new_values, strict=True):
                fields.append((len(fields) + 1, name, kind, old_value, new_value))
    return fields


def decode_with_udf(trail):
    udf = functions.udf(decode_log, FIELDS_TYPE, useArrow=False)
    return trail.select("*", functions.inline(udf("AUDIT_LOG"))).drop("AUDIT_LOG")


def decode_with_kernel(trail):
    return decode(trail).changes


def create_session(master_url):
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    return SparkSession.builder.master(master_url).config(map=SESSION_SETTINGS).getOrCreate()


def write_parquet(master_url, export_directory, output_directory):
    """Decode with the UDF, with no audit row, rejects or duplicate check."""
    with create_session(master_url) as spark:
        decode_with_udf(spark.read.parquet(export_directory)).write.parquet(output_directory)


def time_decoders(master_url, export_directory, repeats):
    """Print the seconds that each decoder takes in a warm session to compute every column, without writing any."""
    with create_session(master_url) as spark:
        trail = spark.read.parquet(export_directory)
        for iteration in range(int(repeats) + 1):
            for decoder in (decode_with_kernel, decode_with_udf):
                start_time = time.perf_counter()
                decoder(trail).write.format("noop").mode("overwrite").save()
                if iteration > 0:  # The first iteration is the warm-up.
                    print(decoder.__name__, "took", time.perf_counter() - start_time, flush=True)


if __name__ == "__main__":
    modes = {"write": write_parquet, "decode": time_decoders}
    modes[sys.argv[1]](*sys.argv[2:])
