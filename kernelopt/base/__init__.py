"""Errors, checks of arguments, arrays, and what all parts share."""
