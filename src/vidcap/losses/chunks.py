"""Bounding the memory of vocabulary-sized work."""

from torch import Tensor

CPU_LOGITS = 3 << 20  # enough rows for an efficient matmul, few enough for the allocator to reuse
GPU_LOGITS = 64 << 20


def token_chunks(states: Tensor, words: int) -> list[slice]:
    """Equal runs of the tokens of (P, V, W), each with a bounded number of logits."""
    tokens, views = states.shape[:2]
    limit = CPU_LOGITS if states.device.type == "cpu" else GPU_LOGITS
    count = -(-tokens * views * words // limit)
    size = -(-tokens // count)
    return [slice(start, start + size) for start in range(0, tokens, size)]
