"""Adapt a model to one forum: from its text first, and then from its verdicts."""
