"""How well measures agree with people's ratings of captions."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from vidcap.errors import require
from vidcap.readers.ratings import Rated

RESAMPLES = 2000
FEWEST = 10


class Agreement(NamedTuple):
    """Kendall's tau-b times 100, with its 95% interval over clips."""

    tau: float
    low: float
    high: float


def agreements(scores: Mapping[str, NDArray[np.float64]], rated: list[Rated]) -> dict[str, Agreement]:
    """Of each measure with the raters' mean and, where two rated every caption, of the first two with each other."""
    ratings = np.array([np.mean(each.ratings) for each in rated])
    require(len(rated) >= FEWEST and np.ptp(ratings), f"agreement needs {FEWEST} captions or more, rated differently")
    pairs = {name: (values, ratings) for name, values in scores.items()}
    if all(len(each.ratings) > 1 for each in rated):
        first, second = np.array([each.ratings[:2] for each in rated]).T
        pairs["Two raters"] = first, second

    # Captions of one clip are drawn together.
    places: dict[str, list[int]] = {}
    for place, each in enumerate(rated):
        places.setdefault(each.clip, []).append(place)
    groups = list(places.values())
    draws = np.random.default_rng(0).integers(len(groups), size=(RESAMPLES, len(groups)))
    samples = [np.concatenate([groups[group] for group in draw]) for draw in draws]

    found = {}
    for name, (ours, theirs) in pairs.items():
        if np.ptp(ours) and np.ptp(theirs):
            taus = [stats.kendalltau(ours[sample], theirs[sample]).statistic for sample in samples]
            values = stats.kendalltau(ours, theirs).statistic, *np.nanpercentile(taus, [2.5, 97.5])
            found[name] = Agreement(*(100 * float(value) for value in values))
    return found
