"""Synthetic sales order deltas, in the table format of an SAP BW open hub destination."""

import random
from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

from trailhouse.operations.demo.database import insert_rows, open_sqlite_transaction

ORDER_ITEM_KEY = ("0000410001", "000010")  # An item that is shipped in the second request.

_ORDER_COUNT = 120
_RECORDS_PER_PACKAGE = 100
_PRICE_CENTS_BY_MATERIAL = {"PUMP-40": 189_90, "VALVE-12": 24_50, "HOSE-25M": 61_00, "SEAL-KIT": 8_75}
_NULL_DATE = "00000000"
_TABLE = '"/BIC/OHZORDERS"'
_CREATE_TABLE_SQL = f"""
    CREATE TABLE IF NOT EXISTS {_TABLE} (
        OHREQUID VARCHAR(23), DATAPAKID VARCHAR(6), RECORD INTEGER, RECORDMODE VARCHAR(1), DOC_NUMBER VARCHAR(10),
        ITEM VARCHAR(6), MATERIAL VARCHAR(18), SHIP_DATE VARCHAR(8), QUANTITY INTEGER, NET_VALUE DECIMAL(17,2)
    )
"""

# The values of the columns from RECORDMODE on.
type _Record = tuple[str, str, str, str, str, int, str]


class _OrderItem(NamedTuple):
    order_number: str
    item_number: str
    material: str
    quantity: int


def write_first_request(path: Path) -> None:
    """Write the initial load to the database at `path`: a new image of every order item."""
    _write_request(path, "20251201020000000001000", (_build_record("N", item) for item in _generate_items()))


def write_second_request(path: Path) -> None:
    """Write one day's delta to the database at `path`. Some items are shipped, increased or canceled."""
    _write_request(path, "20251202020000000001000", _generate_delta_records())


def _generate_items() -> Iterator[_OrderItem]:
    rng = random.Random(8)
    for order_index in range(_ORDER_COUNT):
        order_number = f"{int(ORDER_ITEM_KEY[0]) + order_index:010}"
        materials = rng.sample(list(_PRICE_CENTS_BY_MATERIAL), rng.randint(1, 3))
        for position, material in enumerate(materials, 1):
            yield _OrderItem(order_number, f"{10 * position:06}", material, quantity=rng.randint(1, 40))


def _generate_delta_records() -> Iterator[_Record]:
    for index, item in enumerate(_generate_items()):
        if index % 8 == 0:  # Shipped: a before image and an after image.
            ship_date = date(2025, 12, 2) + timedelta(days=index % 3)
            yield _build_record("X", item, sign=-1)
            yield _build_record("", item, f"{ship_date:%Y%m%d}")
        elif index % 25 == 1:  # Increased: an additive image.
            yield _build_record("A", item._replace(quantity=5))
        elif index % 40 == 2:  # Canceled: a reverse image.
            yield _build_record("R", item, sign=-1)


def _build_record(record_mode: str, item: _OrderItem, ship_date: str = _NULL_DATE, sign: int = 1) -> _Record:
    quantity = sign * item.quantity
    net_value = f"{quantity * _PRICE_CENTS_BY_MATERIAL[item.material] / 100:.2f}"
    return record_mode, item.order_number, item.item_number, item.material, ship_date, quantity, net_value


def _write_request(path: Path, request_id: str, records: Iterable[_Record]) -> None:
    """Replace the table's rows with `records`. BW can be configured to empty the table before each request."""
    rows = []
    for index, record in enumerate(records):
        package_index, record_index = divmod(index, _RECORDS_PER_PACKAGE)
        rows.append((request_id, f"{package_index + 1:06}", record_index + 1, *record))
    with open_sqlite_transaction(path) as connection:
        connection.execute(_CREATE_TABLE_SQL)
        connection.execute(f"DELETE FROM {_TABLE}")
        insert_rows(connection, _TABLE, rows)
