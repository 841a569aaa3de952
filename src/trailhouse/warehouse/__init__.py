"""The warehouse: the load transaction, row versions and metadata, written once for every engine."""

from trailhouse.warehouse.connection import connect_warehouse, get_mart_dialect, get_warehouse_file, open_warehouse

__all__ = ["connect_warehouse", "get_mart_dialect", "get_warehouse_file", "open_warehouse"]
