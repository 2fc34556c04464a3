"""LightningDataModules. A new data set derives from `CaptionDataModule` and implements `read_clips`."""

from vidcap.core.clip import Clip
from vidcap.data_modules.base import CaptionDataModule
from vidcap.data_modules.demo import Demo
from vidcap.data_modules.folder import Folder
from vidcap.data_modules.msrvtt import MSRVTT, MSRVTT1k, MSRVTTHalf
from vidcap.data_modules.msvd import MSVD, MSVDPart
from vidcap.data_modules.vatex import VATEX
from vidcap.data_modules.visual_genome import VisualGenome

__all__ = [
    "MSRVTT",
    "MSVD",
    "VATEX",
    "CaptionDataModule",
    "Clip",
    "Demo",
    "Folder",
    "MSRVTT1k",
    "MSRVTTHalf",
    "MSVDPart",
    "VisualGenome",
]
