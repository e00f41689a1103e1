"""Towers, pair classifiers, and the folders in which trained models are saved."""
