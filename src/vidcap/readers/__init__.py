"""Readers for caption files and prediction files."""
