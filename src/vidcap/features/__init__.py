"""Frozen features: how they are computed, imported and stored."""
