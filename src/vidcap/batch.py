"""A released import path. These names live in `vidcap.core.batch`."""

from vidcap.core.batch import Batch, Captions, Clips, DataInfo, Needs

__all__ = ["Batch", "Captions", "Clips", "DataInfo", "Needs"]
