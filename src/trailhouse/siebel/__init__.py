"""Siebel audit trails: the AUDIT_LOG decoder and encoder, and the data marts over a decoded trail."""
