"""Dropout with a cheaper mask."""

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """On a CPU, random numbers are slow, so each decides four elements. `p` is rounded to 1 / 65,536."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p and input.device.type == "cpu"):
            return super().forward(input)
        bits = torch.empty(-(-input.numel() // 4), dtype=torch.int64).random_(-(1 << 63), None).view(torch.int16)
        kept = bits[: input.numel()].view(input.shape) >= int(self.p * 65536) - 32768
        return input * kept.to(input.dtype).mul_(1 / (1 - self.p))
