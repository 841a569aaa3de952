"""File discovery, decompression and format readers."""
