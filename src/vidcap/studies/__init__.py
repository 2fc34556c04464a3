"""Comparisons across arms and seeds."""
