"""Greedy, sampled and beam search, for one decoder or an ensemble.

Each returns tokens for every clip. They end in END unless the caption reached the length limit.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from vidcap.models.captioner import Captioner
from vidcap.text.vocabulary import END, UNKNOWN

Tokens = list[int]


class Member(NamedTuple):
    """One decoder of an ensemble, with its captioner's (C, N, W) encoding of the clips."""

    captioner: Captioner
    decoder: int
    values: Tensor


class Ensemble:
    """The mean of the members' distributions over the next word, as a search moves along."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.members = members
        self.clips, self.device = len(members[0].values), members[0].values.device
        self.max_words = members[0].captioner.vocabulary.max_words
        self.states, self.evidence = [], []
        for captioner, decoder, values in members:
            ours, grounded = captioner.split(values)
            self.states.append(captioner.decoders[decoder].start(ours))
            self.evidence.append(captioner.grounding.scores(grounded)[:, None] if captioner.grounding else None)

    def log_probs(self, tokens: Tensor) -> Tensor:
        """(C, k, Y) after the (C, k) tokens. No caption is empty or holds the unknown word."""
        each = []
        for index, (captioner, decoder, _) in enumerate(self.members):
            output, self.states[index] = captioner.decoders[decoder].step(captioner.embed(tokens), self.states[index])
            logits = captioner.heads[decoder](output).float()
            if (evidence := self.evidence[index]) is not None:
                logits.addcmul_(captioner.gates[decoder](output).float(), evidence)
            logits[..., UNKNOWN] = -torch.inf
            if self.states[index].position == 1:
                logits[..., END] = -torch.inf
            each.append(logits)
        if len(each) == 1:
            return each[0].log_softmax(-1)
        return torch.stack([logits.softmax(-1) for logits in each]).mean(0).log()

    def select(self, clips: Tensor | None, beams: Tensor | None = None) -> None:
        self.states = [state.select(clips, beams) for state in self.states]
        if clips is not None:
            self.evidence = [None if each is None else each.index_select(0, clips) for each in self.evidence]


def _unroll(ensemble: Ensemble, rows: int, choose: Callable[[Tensor, Tensor, int], Tensor]) -> list[Tokens]:
    """Extend each row with `choose(log_probs, rows, position)`, dropping the rows that have ended."""
    output = torch.full((rows, ensemble.max_words), END, device=ensemble.device)
    live, tokens = torch.arange(rows, device=ensemble.device), output[:, :1].clone()
    for position in range(ensemble.max_words):
        chosen = choose(ensemble.log_probs(tokens)[:, 0], live, position)
        output[live, position] = chosen
        going = (chosen != END).nonzero()[:, 0]
        if len(going) == 0:
            break
        if len(going) < len(live):
            ensemble.select(going)
        live, tokens = live[going], chosen[going, None]
    return _trimmed(output)


def _trimmed(tokens: Tensor) -> list[Tokens]:
    return [row[: row.index(END) + 1] if END in row else row for row in tokens.tolist()]


@torch.no_grad()
def greedy(members: Sequence[Member]) -> list[Tokens]:
    ensemble = Ensemble(members)
    return _unroll(ensemble, ensemble.clips, lambda log_probs, *_: log_probs.max(-1).indices)


@torch.no_grad()
def sample(
    members: Sequence[Member], count: int = 1, temperature: float = 1.0, seed: int | None = None
) -> list[Tokens]:
    """`count` captions for the first clip, then for the second, and so on.

    With a `seed`, all clips use the same random numbers, so a clip's samples do not depend on its batch.
    """
    ensemble = Ensemble(members)
    if count > 1:
        ensemble.select(torch.arange(ensemble.clips, device=ensemble.device).repeat_interleave(count))
    if seed is None:
        uniform = torch.rand(ensemble.clips * count, ensemble.max_words, device=ensemble.device)
    else:
        uniform = torch.rand(count, ensemble.max_words, generator=torch.Generator().manual_seed(seed))
        uniform = uniform.repeat(ensemble.clips, 1).to(ensemble.device)

    def draw(log_probs: Tensor, rows: Tensor, position: int) -> Tensor:
        # One random number a row, where `torch.multinomial` would draw one for every word.
        cumulative = (log_probs / temperature).softmax(-1).cumsum_(-1)
        point = uniform[rows, position, None] * cumulative[:, -1:]
        return torch.searchsorted(cumulative, point, right=True)[:, 0].clamp_(max=cumulative.shape[1] - 1)

    return _unroll(ensemble, ensemble.clips * count, draw)


@torch.no_grad()
def beam(members: Sequence[Member], size: int, length_penalty: float = 0.0) -> list[Tokens]:
    """The ended caption with the highest log-probability / length ** `length_penalty`.

    A clip is done when no unfinished caption could beat the best ended one or, once `size` have ended, when none
    is ahead of it.
    """
    if size == 1:
        return greedy(members)
    ensemble = Ensemble(members)
    device, limit = ensemble.device, ensemble.max_words
    best = torch.full((ensemble.clips, limit), END, device=device)
    best_score = torch.full((ensemble.clips,), -math.inf, device=device)
    live, ended = torch.arange(ensemble.clips, device=device), torch.zeros_like(best_score)
    scores, history = (torch.zeros_like(best_score)[:, None], best[:, None, :1].clone())  # (C, k), (C, k, 1 + t)
    for length in range(1, limit + 1):
        log_probs = ensemble.log_probs(history[..., -1])
        words = log_probs.shape[-1]
        totals = log_probs.add_(scores[..., None]).flatten(1)
        scores, choice = totals.topk(min(size, totals.shape[1]))
        parents, tokens = choice // words, choice % words
        history = torch.cat([history.take_along_dim(parents[..., None], 1), tokens[..., None]], -1)

        ends = ((tokens == END) | (length == limit)) & scores.isfinite()
        top, which = (scores / length**length_penalty).masked_fill(~ends, -math.inf).max(1)
        winners = history.take_along_dim(which[:, None, None], 1)[:, 0, 1:]
        best[live, :length] = torch.where((top > best_score[live])[:, None], winners, best[live, :length])
        best_score[live] = torch.maximum(top, best_score[live])
        scores, ended = scores.masked_fill(ends, -math.inf), ended + ends.sum(1)

        # Stopping at `size` endings alone would let a few poor captions cut off the best one.
        horizon = torch.where(ended < size, limit, length)
        going = (scores.amax(1) / horizon**length_penalty > best_score[live]).nonzero()[:, 0]
        if len(going) == 0:
            break
        ensemble.select(going if len(going) < len(live) else None, parents[going])
        live, scores, history, ended = live[going], scores[going], history[going], ended[going]
    return _trimmed(best)
