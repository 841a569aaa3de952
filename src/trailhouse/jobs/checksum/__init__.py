"""The `checksum` kind, which compares checksums of entire rows, or loads files that are full extracts."""
