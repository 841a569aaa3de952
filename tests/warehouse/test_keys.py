import pyarrow as pa
import pytest

from trailhouse.core.spool import Spool
from trailhouse.warehouse import keys


@pytest.mark.parametrize(
    ("batch_values", "expected"),
    [
        ([[-3, 1], [2], [5, 9]], True),
        ([[1, 2], [2, 3]], False),
        ([[1, 1]], False),
        ([[3, 4], [1, 2]], True),
        ([[-(2**63), 2**63 - 1]], False),
        ([[1, None]], False),
        ([["a", "b"]], False),
    ],
)
def test_is_dense_unique_sequence(batch_values, expected):
    spool = Spool(pa.record_batch({"id": values}) for values in batch_values)
    assert keys.is_dense_unique_sequence(spool, ["id"]) == expected
