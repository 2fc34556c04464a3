"""The arithmetic of a backbone. Its features are stored as fp16 whatever this is."""

from typing import Literal

import torch

Precision = Literal["float32", "bfloat16", "float16", "auto"]


def autocast(precision: Precision, device: torch.device) -> torch.autocast:
    dtype = fastest(device) if precision == "auto" else getattr(torch, precision)
    if dtype == torch.float32:
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, dtype)


def fastest(device: torch.device) -> torch.dtype:
    """16 bits where the device has instructions for them. Elsewhere they are slower than 32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"):
        return torch.bfloat16
    return torch.float32
