"""The `consumers` table: each feed consumer's name, token hash and database role."""

from trailhouse.core.table_names import TableNames
from trailhouse.engines.base.warehouse import Warehouse


def get_consumer_roles(warehouse: Warehouse) -> dict[str, str | None]:
    """Return the database role of every consumer, by consumer name. It is None if no role was granted."""
    return dict(warehouse.fetch_all(f"SELECT consumer, granted_role FROM {warehouse.names.consumers}"))


def find_by_token_hash(warehouse: Warehouse, token_hash: str) -> tuple[str, str | None] | None:
    """Return the name and role of the consumer that has `token_hash`, or None if there is none."""
    query = f"SELECT consumer, granted_role FROM {warehouse.names.consumers} WHERE token_hash = $1"
    rows = warehouse.fetch_all(query, token_hash)
    return rows[0] if rows else None


def insert_consumer(warehouse: Warehouse, consumer: str) -> None:
    warehouse.insert_row(warehouse.names.consumers, {"consumer": consumer})


def delete_consumer(warehouse: Warehouse, consumer: str) -> None:
    warehouse.execute(f"DELETE FROM {warehouse.names.consumers} WHERE consumer = $1", consumer)


def set_token_hash(warehouse: Warehouse, consumer: str, token_hash: str | None) -> None:
    statement = f"UPDATE {warehouse.names.consumers} SET token_hash = $1 WHERE consumer = $2"
    warehouse.execute(statement, token_hash, consumer)


def set_role(warehouse: Warehouse, consumer: str, role: str | None) -> None:
    statement = f"UPDATE {warehouse.names.consumers} SET granted_role = $1 WHERE consumer = $2"
    warehouse.execute(statement, role, consumer)


def build_consumers_subquery(names: TableNames) -> str:
    """Return a subquery with the columns `consumer`, `has_token` and `granted_role`."""
    return f"(SELECT consumer, token_hash IS NOT NULL AS has_token, granted_role FROM {names.consumers})"
