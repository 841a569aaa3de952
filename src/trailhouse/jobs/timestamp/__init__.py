"""The `timestamp` kind, which follows a cursor column that every write updates."""
