"""The recipes of the published models, which learn from labelled pairs alone."""
