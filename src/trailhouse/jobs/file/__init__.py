"""The `file` job kind, which loads each new file as added rows, in place of its earlier upload, or by key."""
