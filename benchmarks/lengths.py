"""Real caption lengths, and a way to make untrained models produce them."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch

from vidcap.decoding.ensemble import Ensemble

# How many captions have 0, 1, 2, ... words: MSVD's training captions, and VATEX's English validation ones.
# fmt: off
MSVD = [0, 37, 261, 1312, 4842, 7724, 10467, 7699, 5770, 3904, 2377, 1444, 922, 597, 395,
        279, 163, 142, 106, 93, 64, 45, 31, 20, 25, 19, 8, 5, 7, 4, 12]
VATEX = [0, 0, 0, 0, 0, 0, 0, 0, 103, 309, 2400, 3466, 4090,
         3879, 3401, 2726, 2043, 1551, 1139, 811, 544, 421, 310, 232, 675]
# fmt: on


def draw(counts, size, seed):
    return np.random.default_rng(seed).choice(len(counts), size, p=np.array(counts) / sum(counts))


def sequences(counts, size, words, seed):
    random = np.random.default_rng(seed)
    return [[*random.integers(2, words, length).tolist(), 0] for length in draw(counts, size, seed)]


def force_end(scores, lengths, position):
    """Make the end token certain in the rows that have their length, and unlikely in the others."""
    scores[..., 0] = torch.where(lengths <= position, 30.0, -60.0).view(-1, *[1] * (scores.ndim - 2))
    return scores


@contextmanager
def searches_ending_at(lengths):
    step, select = Ensemble._step, Ensemble.select

    def forced_step(self, tokens):
        wanted = getattr(self, "lengths", lengths)
        return [force_end(logits, wanted, self.position - 1) for logits in step(self, tokens)]

    def forced_select(self, clips, beams=None):
        select(self, clips, beams)
        if clips is not None:
            self.lengths = getattr(self, "lengths", lengths)[clips]

    with mock.patch.multiple(Ensemble, _step=forced_step, select=forced_select):
        yield
