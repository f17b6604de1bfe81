"""Multilingual classifiers that learn from sparse side columns."""
