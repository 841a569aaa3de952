"""Column profiling, type inference and exact casts of Arrow batches."""
