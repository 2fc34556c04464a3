"""The arithmetic of a backbone. Its features are stored as fp16 whatever this is."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

Precision = Literal["float32", "bfloat16", "float16", "auto"]


@contextmanager
def autocast(precision: Precision, device: torch.device) -> Iterator[None]:
    dtype = fastest(device) if precision == "auto" else getattr(torch, precision)
    attention = _AttentionByHead() if (device.type, dtype) == ("cpu", torch.bfloat16) else nullcontext()
    with torch.autocast(device.type, None if dtype == torch.float32 else dtype, dtype != torch.float32), attention:
        yield


def fastest(device: torch.device) -> torch.dtype:
    """16 bits where the device has instructions for them. Elsewhere they are slower than 32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"):
        return torch.bfloat16
    return torch.float32


class _AttentionByHead(TorchFunctionMode):
    """torch's fused attention gains nothing from bf16 on most CPUs. Plain products, a head at a time, take half."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        if function is F.scaled_dot_product_attention and len(args) == 3 and _is_plain(options):
            return _attend(options.get("scale"), *args)
        return function(*args, **options)


def _is_plain(options: dict[str, Any]) -> bool:
    flags = ("dropout_p", "is_causal", "enable_gqa")
    return options.get("attn_mask") is None and not any(options.get(flag) for flag in flags)


def _attend(scale: float | None, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """(batch, heads, tokens, channels)"""
    queries = queries * (scale or queries.shape[-1] ** -0.5)
    heads = zip(queries.unbind(1), keys.unbind(1), values.unbind(1), strict=True)
    return torch.stack([(query @ key.mT).softmax(-1) @ value for query, key, value in heads], 1)
