"""The `siebel` job kind, which loads S_AUDIT_ITEM as one row per changed field."""
