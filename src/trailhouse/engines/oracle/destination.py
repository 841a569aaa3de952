"""Oracle as a destination. DATE would drop fractional seconds, and there is no type for a time of day."""

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import oracle

from trailhouse.core import column_types
from trailhouse.engines.generic.destination import SqlAlchemyDestination


class OracleDestination(SqlAlchemyDestination):
    type_overrides = {
        **dict.fromkeys([pa.float32(), pa.float64()], oracle.BINARY_DOUBLE()),
        **dict.fromkeys([column_types.TIMESTAMP, column_types.TIMESTAMPTZ], oracle.TIMESTAMP()),
        pa.time64("us"): sa.String(15),
    }
