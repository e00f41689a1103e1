"""Files, streams, databases and batches: the plumbing that knows nothing of forums."""
