"""Decoding and augmenting video."""
