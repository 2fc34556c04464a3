"""Trained models: all that is needed to caption, in checkpoints and exported folders."""

from vidcap.trained.model import TrainedModel

__all__ = ["TrainedModel"]
