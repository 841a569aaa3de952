"""The progress of each feed consumer, and the status of each request."""

from dataclasses import dataclass
from datetime import datetime

from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.feed import consumer_status
from trailhouse.warehouse.subscriptions import list_subscriptions
from trailhouse.web.queries.common import get_current_time
from trailhouse.web.queries.pagination import Page, Pagination, Row, paginate_rows


@dataclass(frozen=True)
class ConsumerReport:
    """The data of the Feed page.

    Attributes:
        consumers: All consumers, regardless of the filter.
        jobs: All jobs that have a consumer, regardless of the filter.
        subscriptions: Rows of `query_subscription_health`.
        deliveries: Rows of `query_deliveries`, with the `lag` from the load until its acknowledgment or `now`.
    """

    now: datetime
    consumers: list[str]
    jobs: list[str]
    subscriptions: Page[Row]
    deliveries: Page[Row]


def get_consumer_report(
    warehouse: Warehouse, consumer: str | None, job: str | None, *, subscriptions_page: int, deliveries_page: int
) -> ConsumerReport:
    """Return the subscriptions and deliveries of `consumer` and `job`. None matches all."""
    now = get_current_time(warehouse)
    all_subscriptions = list_subscriptions(warehouse)
    subscriptions = consumer_status.query_subscription_health(warehouse, consumer, job)
    pagination = Pagination(deliveries_page, consumer_status.count_deliveries(warehouse, consumer, job))
    deliveries = [
        row | {"lag": (row["acknowledged_at"] or now) - row["loaded_at"]}
        for row in consumer_status.query_deliveries(warehouse, consumer, job, pagination.limit_clause)
    ]
    return ConsumerReport(
        now=now,
        consumers=sorted({name for name, _ in all_subscriptions}),
        jobs=sorted({name for _, name in all_subscriptions}),
        subscriptions=paginate_rows(subscriptions, subscriptions_page),
        deliveries=Page(deliveries, pagination),
    )
