"""Synthetic sales files: a plain CSV file, and a spreadsheet export with one invalid line."""

import random
from pathlib import Path
from typing import NamedTuple

_PRODUCTS = ("Licence", "Support", "Training", "Hardware")
_ORDERS_PER_MONTH = 40


class _Order(NamedTuple):
    order_id: int
    day: int
    product: str
    cents: int


def write_sales_files(directory: Path) -> None:
    rng = random.Random(11)
    plain_lines = ["order_id,order_date,product,amount"]
    for order_id, day, product, cents in _generate_orders(rng, month=1):
        plain_lines.append(f"{order_id},2025-01-{day:02},{product},{cents / 100:.2f}")

    spreadsheet_lines = ["Sales, February", "", "Order ID;Order Date;Product;Amount"]
    for order_id, day, product, cents in _generate_orders(rng, month=2):
        spreadsheet_lines.append(f"{order_id};{day:02}.02.2025;{product};{cents // 100},{cents % 100:02}")
    spreadsheet_lines.append("2099;28.02.2025;Support;to follow")

    directory.mkdir(exist_ok=True)
    (directory / "sales_1.csv").write_text("\n".join(plain_lines) + "\n", "utf-8", newline="")
    (directory / "sales_2.csv").write_text("\r\n".join(spreadsheet_lines) + "\r\n", "utf-8-sig", newline="")


def _generate_orders(rng: random.Random, month: int) -> list[_Order]:
    return [
        _Order(1000 * month + number, number % 28 + 1, rng.choice(_PRODUCTS), rng.randrange(5_000, 900_000))
        for number in range(1, _ORDERS_PER_MONTH + 1)
    ]
