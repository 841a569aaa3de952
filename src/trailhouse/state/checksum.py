"""The checksum of a set of rows, which does not depend on their order."""

from typing import NamedTuple


class Checksum(NamedTuple):
    """A row count, and the sum of the rows' hashes modulo 2**64. It is stored as a JSON array of the two."""

    row_count: int = 0
    hash_sum: int = 0

    def add_rows(self, other: Checksum) -> Checksum:
        return Checksum(self.row_count + other.row_count, (self.hash_sum + other.hash_sum) % 2**64)

    def remove_rows(self, other: Checksum) -> Checksum:
        return self.add_rows(Checksum(-other.row_count, -other.hash_sum))
