"""The `audit` kind, which follows an audit table of the keys that have changed."""
