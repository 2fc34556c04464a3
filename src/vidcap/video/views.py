"""From decoded frames to the pixels that a backbone sees."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from vidcap.video.reader import Frames


@dataclass(frozen=True)
class Framing:
    """How many frames a backbone wants, and how large."""

    frames: int
    size: int
    keep_aspect: bool = False  # then `size` is the shorter side; otherwise frames are squeezed to a square

    def resize(self, frames: Frames) -> Tensor:
        """(N, 3, height, width), still bytes."""
        height, width = frames.shape[1:3]
        shape = self.size, self.size
        if self.keep_aspect:
            scale = min(self.size / min(height, width), 2 * self.size / max(height, width))
            shape = max(1, round(height * scale)), max(1, round(width * scale))
        return F.interpolate(torch.from_numpy(frames).permute(0, 3, 1, 2), shape, mode="bicubic", antialias=True)


def augment(pixels: Tensor, seed: int) -> Tensor:
    """One draw of AutoAugment's ImageNet policy, applied alike to all frames."""
    from torchvision.transforms import v2

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return v2.AutoAugment()(pixels)
