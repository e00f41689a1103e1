"""Groups of questions: the clusters of duplicates."""
