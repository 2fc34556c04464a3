"""From a decoded frame to the RGB picture that a player would show."""

from dataclasses import dataclass
from typing import Self

import av
import numpy as np
from numpy.typing import NDArray

from vidcap.video.hdr import HDR_TRANSFERS, tone_map

WORKING_SIDE = 1280  # larger frames are shrunk as they are decoded, to bound memory

Picture = NDArray[np.uint8]  # (height, width, RGB)


@dataclass(frozen=True)
class Display:
    """How all frames of a clip are shown: at one size, then turned and mirrored by the file's display matrix."""

    width: int
    height: int
    transposed: bool = False
    flipped_across: bool = False
    flipped_down: bool = False

    @classmethod
    def of(cls, frame: av.VideoFrame) -> Self:
        shrink = min(1.0, WORKING_SIDE / max(frame.width, frame.height))
        width = max(1, round(frame.width * shrink))
        height = max(1, round(frame.height * shrink))

        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls(width, height)

        # The stored point (x, y) is shown at (ax + cy, bx + dy).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if abs(a * d) >= abs(b * c):
            return cls(width, height, transposed=False, flipped_across=a < 0, flipped_down=d < 0)
        return cls(width, height, transposed=True, flipped_across=c < 0, flipped_down=b < 0)

    @property
    def mirrored(self) -> bool:
        return self.transposed ^ self.flipped_across ^ self.flipped_down

    def show(self, frame: av.VideoFrame) -> Picture:
        picture = self._rgb(frame)
        if self.transposed:
            picture = picture.swapaxes(0, 1)
        if self.flipped_across:
            picture = picture[:, ::-1]
        if self.flipped_down:
            picture = picture[::-1]
        return picture

    def _rgb(self, frame: av.VideoFrame) -> Picture:
        if frame.color_trc not in HDR_TRANSFERS:
            return np.asarray(frame.to_ndarray(format="rgb24", width=self.width, height=self.height), np.uint8)

        levels = frame.to_ndarray(format="rgb48le", width=self.width, height=self.height)
        return tone_map(levels.astype(np.float32) / 65535, frame.color_trc, frame.color_primaries)
