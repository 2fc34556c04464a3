"""Trained models: all that is needed to caption, in checkpoints and exported folders."""
