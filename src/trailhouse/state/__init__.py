"""Job state outside the job's table: file manifest, row hash index, dedup index, delta log and row ownership."""
