"""python dlt_csv.py FILE WAREHOUSE: loads a CSV file into the table peer.orders, with dlt at its fastest settings."""

import os
import sys
from pathlib import Path

os.environ["DATA_WRITER__DISABLE_COMPRESSION"] = "true"

import dlt
from dlt.sources.filesystem import filesystem, read_csv_duckdb

csv_path = Path(sys.argv[1])
warehouse = sys.argv[2]
destination = dlt.destinations.postgres if warehouse.startswith("postgresql:") else dlt.destinations.duckdb
pipeline = dlt.pipeline("orders", pipelines_dir="pipelines", destination=destination(warehouse), dataset_name="peer")
files = filesystem(str(csv_path.parent), file_glob=csv_path.name)
rows = files | read_csv_duckdb(use_pyarrow=True, chunk_size=250_000)
pipeline.run(rows, table_name="orders", loader_file_format="parquet")
