"""A released import path. This name lives in `vidcap.core.clip`."""

from vidcap.core.clip import Clip

__all__ = ["Clip"]
