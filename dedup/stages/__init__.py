"""The steps of the job, in the order in which pipeline.py takes them."""
