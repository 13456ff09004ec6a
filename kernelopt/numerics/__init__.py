"""One-dimensional searches. SciPy's take no infinite values, and are slow to import."""
