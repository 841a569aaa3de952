"""python reladiff_table.py URL WAREHOUSE COLUMN...: prints how many keys of the table orders differ between the two."""

import sys

from reladiff import connect_to_table, diff_tables

url, warehouse, key, *other_columns = sys.argv[1:]
source = connect_to_table(url, "public.orders", key, thread_count=2)
replica = connect_to_table({"driver": "duckdb", "filepath": warehouse}, "main.orders", key)
differences = diff_tables(source, replica, extra_columns=tuple(other_columns), max_threadpool_size=2)
print(len({row[0] for _, row in differences}))
