"""Intervals for a difference between two systems, over test clips and training seeds together."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Scores = NDArray[np.float64]  # (seeds, clips)


@dataclass(frozen=True)
class Difference:
    mean: float
    low: float
    high: float

    @property
    def conclusive(self) -> bool:
        return self.low > 0 or self.high < 0


def difference(ours: Scores, theirs: Scores, same_seeds: bool, level: float = 0.95) -> Difference:
    """Clips and seeds are crossed random effects; the degrees of freedom are Satterthwaite's.

    Scores are paired by clip, and with `same_seeds` by seed too. A system with one seed adds no seed variance,
    as there is none to measure.
    """
    clips = ours.shape[1]
    by_clip = ours.mean(0) - theirs.mean(0)
    if clips < 2:
        return Difference(float(by_clip.mean()), -np.inf, np.inf)
    variance = by_clip.var(ddof=1) / clips
    noise = variance**2 / (clips - 1)
    for scores in [ours - theirs] if same_seeds else [ours, theirs]:
        if (seeds := len(scores)) > 1:
            between = scores.mean(1).var(ddof=1) / seeds
            residual = scores - scores.mean(0) - scores.mean(1, keepdims=True) + scores.mean()
            # The seed-by-clip interaction is in both terms, and must count once.
            variance += max(0.0, between - (residual**2).sum() / ((seeds - 1) * (clips - 1) * seeds * clips))
            noise += between**2 / (seeds - 1)
    half = stats.t.ppf((1 + level) / 2, max(1.0, variance**2 / noise)) * np.sqrt(variance) if variance > 0 else 0.0
    mean = float(by_clip.mean())
    return Difference(mean, mean - float(half), mean + float(half))
