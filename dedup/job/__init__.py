"""`dedup run`: the pipeline and its stages."""
