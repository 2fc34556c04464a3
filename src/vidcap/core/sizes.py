"""The value of a setting that is `auto`, from the number of training captions.

The rules pass through what was best on 12,000 and on 63,000 captions of MSR-VTT. Beyond that they are extrapolated.
"""

import math


def auto_width(captions: int) -> int:
    return min(max(32 * round(6 * (captions / 12_000) ** 0.3), 192), 512)


def auto_learning_rate(width: int) -> float:
    return 1.28 / max(width, 192)


def auto_batch_size(captions: int) -> int:
    """Near the square root, so that a pass has about as many steps as a step has captions."""
    return min(max(1 << round(math.log2(captions or 1) / 2), 8), 256)
