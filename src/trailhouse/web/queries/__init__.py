"""The console's read-only queries. Each returns a small result, and paginates long lists."""
