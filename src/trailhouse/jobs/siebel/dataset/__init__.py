"""A `siebel` job with an `output`, whose workers write the trail to a Parquet dataset.

1. Read tasks validate the source's records and stage them in segments (`read_tasks`).
2. A shuffle compares the records' ids with those of earlier loads (`deduplication`).
3. Write tasks turn each segment's new records into one Parquet file (`write_tasks`).

Every task attempt writes uniquely named files to a work directory beside the dataset. A load commits the names that
its tasks returned (`load_group`), and only then are those files moved into the dataset (`reconciliation`).
"""
