"""The shared base of the kinds that keep a copy of a source table: `audit`, `checksum` and `timestamp`."""
