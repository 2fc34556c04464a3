"""Beam search, for all clips of a batch at once."""

import math
from collections.abc import Sequence

import torch

from vidcap.decoding.ensemble import Ensemble, Member, Tokens, trimmed
from vidcap.decoding.sampling import greedy


@torch.no_grad()
def beam_search(members: Sequence[Member], size: int, length_penalty: float = 0.0) -> list[Tokens]:
    """For each clip, the ended caption with the highest log-probability / length ** `length_penalty`.

    A clip is done when no unfinished caption could beat the best ended one or, once `size` have ended, when none
    is ahead of it.
    """
    if size == 1:
        return greedy(members)
    ensemble = Ensemble(members)
    clips, device, tokenizer = ensemble.clips, ensemble.device, ensemble.tokenizer
    limit = tokenizer.max_words
    best = torch.full((clips, limit), tokenizer.end, device=device)
    best_score = torch.full((clips,), -math.inf, device=device)

    # Of the clips that are not done: their places, their beams, and how many of those have ended.
    live = torch.arange(clips, device=device)
    history = torch.full((clips, 1, 1), tokenizer.start, device=device)  # (C, k, 1 + length)
    scores = torch.zeros(clips, 1, device=device)  # (C, k)
    ended = torch.zeros(clips, device=device)

    for length in range(1, limit + 1):
        log_probs = ensemble.log_probs(history[..., -1])
        words = log_probs.shape[-1]
        totals = log_probs.add_(scores[..., None]).flatten(1)
        scores, choice = totals.topk(min(size, totals.shape[1]))
        parents, tokens = choice // words, choice % words
        history = torch.cat([history.take_along_dim(parents[..., None], 1), tokens[..., None]], -1)

        ends = ((tokens == tokenizer.end) | (length == limit)) & scores.isfinite()
        top, which = (scores / length**length_penalty).masked_fill(~ends, -math.inf).max(1)
        winners = history.take_along_dim(which[:, None, None], 1)[:, 0, 1:]
        improved = top > best_score[live]
        best[live, :length] = torch.where(improved[:, None], winners, best[live, :length])
        best_score[live] = torch.maximum(top, best_score[live]).to(best_score.dtype)
        scores = scores.masked_fill(ends, -math.inf)
        ended = ended + ends.sum(1)

        # Stopping at `size` endings alone would let a few poor captions cut off the best one.
        horizon = torch.where(ended < size, limit, length)
        going = (scores.amax(1) / horizon**length_penalty > best_score[live]).nonzero()[:, 0]
        if len(going) == 0:
            break
        ensemble.select(going if len(going) < len(live) else None, parents[going])
        live, scores, history, ended = live[going], scores[going], history[going], ended[going]
    return trimmed(best, tokenizer.end)
