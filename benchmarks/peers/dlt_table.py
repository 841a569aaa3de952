"""python dlt_table.py MODE URL: copies the table orders into peer.orders, with dlt at its fastest settings.

MODE is `replace`, `timestamp` (merge by a cursor) or `scd2` (compare every row, and keep history).
"""

import os
import sys
from pathlib import Path

os.environ["DATA_WRITER__DISABLE_COMPRESSION"] = "true"

import dlt
from dlt.sources.helpers.transform import add_row_hash_to_table
from dlt.sources.sql_database import sql_table

mode, url = sys.argv[1:]
destination = dlt.destinations.duckdb(str(Path("warehouse.duckdb").absolute()))
pipeline = dlt.pipeline("orders", pipelines_dir="pipelines", destination=destination, dataset_name="peer")
options = {"write_disposition": "replace", "backend_kwargs": {"partition_on": "order_id", "partition_num": 2}}
if mode == "timestamp":
    # Partitioning slows a small read, and fails on an empty one.
    options = {
        "write_disposition": "merge",
        "primary_key": "order_id",
        "incremental": dlt.sources.incremental("updated_at"),
    }
elif mode == "scd2":
    options["write_disposition"] = {"disposition": "merge", "strategy": "scd2"}
rows = sql_table(url.replace("postgresql:", "postgresql+psycopg2:"), "orders", backend="connectorx", **options)
if mode == "scd2":
    rows.add_map(add_row_hash_to_table("row_hash"))
    rows.apply_hints(write_disposition={**options["write_disposition"], "row_version_column_name": "row_hash"})
pipeline.run(rows, loader_file_format="parquet")
