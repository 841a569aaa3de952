"""The `openhub` job kind, which applies SAP open hub deltas from a table or from files."""
