"""From decoded frames to the pixels that a backbone sees."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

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
        pixels = torch.from_numpy(frames).permute(0, 3, 1, 2)
        return F.interpolate(pixels, shape, mode="bicubic", antialias=True)


def augment(pixels: Tensor, seed: int) -> Tensor:
    """One draw of AutoAugment's ImageNet policy, applied alike to all frames."""
    from torchvision.transforms import v2

    with _OwnRandomNumbers(seed):
        return v2.AutoAugment()(pixels)


class _OwnRandomNumbers(TorchFunctionMode):
    """torchvision draws from the global generator, which all threads share. This gives one thread its own."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in (torch.rand, torch.randint):
            kwargs = kwargs | {"generator": self.generator}
        return function(*args, **kwargs)
