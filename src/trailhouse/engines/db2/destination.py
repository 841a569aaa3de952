"""Db2 as a destination. Times are stored as text, because TIME would drop fractional seconds."""

import pyarrow as pa
import sqlalchemy as sa

from trailhouse.engines.generic.destination import SqlAlchemyDestination


class Db2Destination(SqlAlchemyDestination):
    type_overrides = {pa.time64("us"): sa.String(15)}
