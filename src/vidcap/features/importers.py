"""Features that users already have: HDF5 or `.npy`, by id, by row, or a file for each clip."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from torch import Tensor

from vidcap.annotations.ids import without_suffix
from vidcap.core.clip import Clip
from vidcap.core.errors import VidcapError, require
from vidcap.core.files import digest_files


class FeatureFile:
    def __init__(self, path: Path, rows: int) -> None:
        """`rows` is the number of clips in the data set, which an array indexed by row must match."""
        require(path.exists(), f"{path}: no such feature file or folder")
        self.path = path
        self.table: Any = None
        self.entries: dict[str, Any] = {}
        if path.is_dir():
            self.entries = {without_suffix(file.stem): file for file in sorted(path.rglob("*.npy"))}
            require(self.entries, f"{path}: holds no .npy files")
        elif path.suffix == ".npy":
            self.table = _load_npy(path)
        else:
            self._open_hdf5(rows)
        if self.table is not None:
            count = len(self.table) if self.table.ndim > 1 else 1
            require(count == rows, f"{path}: has {count:,} rows, but the data set has {rows:,} clips")

    def _open_hdf5(self, rows: int) -> None:
        try:
            self.file = h5py.File(self.path, "r", locking=False)
        except OSError as error:
            raise VidcapError(f"{self.path}: not an HDF5 or .npy file, or damaged") from error
        self.entries = {without_suffix(name): name for name in self.file}
        if len(self.entries) == 1 and rows > 1:
            only = self.file[next(iter(self.file))]
            require(isinstance(only, h5py.Dataset), f"{self.path}: expected datasets at the top, not a group")
            self.table = only

    def locate(self, clips: Sequence[Clip]) -> dict[str, Any]:
        """Where each clip that is present stands: a row, a dataset's name or a file."""
        if self.table is not None:
            return {clip.id: clip.row for clip in clips if clip.row is not None}
        found = {clip.id: [n for n in (clip.id, *clip.aliases) if n in self.entries] for clip in clips}
        return {clip: self.entries[names[0]] for clip, names in found.items() if names}

    def content_names(self, places: dict[str, Any]) -> dict[str, str]:
        """For each located clip, a name that changes whenever its features do."""
        digests = digest_files(places.values() if self.path.is_dir() else [self.path])
        return {clip: digests.get(place) or f"{digests[self.path]}/{place}" for clip, place in places.items()}

    def read(self, place: Any, clip: str, frames: int) -> Tensor:
        """(frames, D), or (1, D) where the file has one vector for the clip."""
        origin = f"{self.path}, clip {clip}"
        try:
            if self.table is not None:
                values = np.asarray(self.table[place])
            else:
                values = np.asarray(_load_npy(place) if isinstance(place, Path) else self.file[place])
        except OSError as error:
            raise VidcapError(f"{origin}: cannot read: {error}") from error
        require(values.dtype.kind in "fiu", f"{origin}: features are {values.dtype}, not numbers")
        if values.ndim == 3 and len(values) == 1:
            values = values[0]
        require(values.ndim in (1, 2), f"{origin}: expected (D,), (T, D) or (1, T, D), found {values.shape}")
        require(np.isfinite(values).all(), f"{origin}: features hold NaN or infinity")
        require(values.any(), f"{origin}: features are empty or all zero")
        if values.ndim == 1:
            return torch.from_numpy(values[None].astype(np.float32))
        filled = np.flatnonzero(values.any(1))  # zero rows at the end are padding
        require(len(filled) == filled[-1] + 1, f"{origin}: an all-zero frame stands before real ones")
        chosen = (2 * np.arange(frames) + 1) * len(filled) // (2 * frames)
        return torch.from_numpy(values[chosen].astype(np.float32))


def _load_npy(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, OSError, EOFError) as error:
        raise VidcapError(f"{path}: not a plain numeric .npy array (pickled objects are refused)") from error
