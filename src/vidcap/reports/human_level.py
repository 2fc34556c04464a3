"""The CIDEr of each reference against the other references of its clip."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vidcap.metrics.cider import CiderD, Frequencies, Words

CLIPS_AT_ONCE = 200


def human_level(references: Sequence[Sequence[Words]]) -> NDArray[np.float64]:
    """The mean for each clip, times 100, with the word weights that a model's score has. NaN with one reference."""
    frequencies = Frequencies.count(references)
    parts = [references[start : start + CLIPS_AT_ONCE] for start in range(0, len(references), CLIPS_AT_ONCE)]
    return 100 * np.concatenate([_against_the_others(part, frequencies) for part in parts])


def _against_the_others(references: Sequence[Sequence[Words]], frequencies: Frequencies) -> NDArray[np.float64]:
    """CIDEr is a mean over references, so a sentence's match with itself can be taken out of it."""
    counts = np.array([len(texts) for texts in references])
    clip = np.repeat(np.arange(len(references)), counts)
    sentences = [words for texts in references for words in texts]
    with_all = CiderD(references, frequencies)(sentences, clip.tolist()) * counts[clip]
    with_itself = CiderD([[words] for words in sentences], frequencies)(sentences)
    pairs = np.where(counts > 1, counts * (counts - 1), np.nan)
    return np.bincount(clip, with_all - with_itself) / pairs
