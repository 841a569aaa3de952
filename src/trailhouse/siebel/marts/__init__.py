"""The star schema over a `siebel` job's table, and the reports that query it.

The star consists only of views, and its generated keys are hashes of natural keys. It therefore adds no work to a
load, is never stale, and does not depend on the order in which rows were loaded.
"""
