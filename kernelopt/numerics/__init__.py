"""Searches in one dimension, and factors. SciPy's searches take no infinite values."""
