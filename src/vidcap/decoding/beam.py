"""Beam search, for all clips of a batch at once."""

import math
from collections.abc import Sequence

import torch
from torch.nn import functional as F

from vidcap.decoding.ensemble import Ensemble, Member, Ranking, Tokens, trimmed
from vidcap.decoding.sampling import greedy
from vidcap.models.decoder import is_looping


def beam_search(
    members: Sequence[Member], size: int, length_penalty: float = 0.0, match_weight: float = 0.0
) -> list[Tokens]:
    """Return each clip's caption with the highest score, as `best_beams` defines it."""
    if size == 1 and not members[0].captioner.tokenizer.once:
        return greedy(members)
    return [ranking[0][0] for ranking in best_beams(members, size, length_penalty, 1, match_weight)]


@torch.no_grad()
def best_beams(
    members: Sequence[Member], size: int, length_penalty: float, count: int, match_weight: float = 0.0
) -> list[Ranking]:
    """Return each clip's `count` best captions, with their log-probability / length ** `length_penalty`.

    A clip is done when no unfinished caption could still beat the worst of those captions. Once `size` captions have
    ended, it is enough that no unfinished caption is ahead at its present length.

    With `match_weight`, the search finds the best `size` captions. Each then gains that weight times its match with
    the clip, which is averaged over the members that have word grounding.
    """
    grounded = [member for member in members if match_weight and member.captioner.grounding]
    wanted, count = count, max(count, size) if grounded else count
    ensemble = Ensemble(members)
    clips, device, tokenizer = ensemble.clips, ensemble.device, ensemble.tokenizer
    limit = tokenizer.max_words
    best = torch.full((clips, count, limit), tokenizer.end, device=device)
    best_scores = torch.full((clips, count), -math.inf, device=device)
    repeat_scores = torch.zeros(len(tokenizer), device=device)
    repeat_scores[list(tokenizer.once)] = -math.inf

    # For each clip that is still searched: its index, its beams with their scores, and how many beams have ended.
    live = torch.arange(clips, device=device)
    history = torch.full((clips, 1, 1), tokenizer.start, device=device)  # (C, k, 1 + length)
    scores = torch.zeros(clips, 1, device=device)  # (C, k)
    ended = torch.zeros(clips, device=device)

    for length in range(1, limit + 1):
        log_probs = ensemble.log_probs(history[..., -1])
        if tokenizer.once:
            log_probs.scatter_add_(-1, history, repeat_scores[history].to(log_probs))
        words = log_probs.shape[-1]
        totals = log_probs.add_(scores[..., None]).flatten(1)
        scores, choice = totals.topk(min(size, totals.shape[1]))
        parents, tokens = choice // words, choice % words
        history = torch.cat([history.take_along_dim(parents[..., None], 1), tokens[..., None]], -1)

        ends = ((tokens == tokenizer.end) | (length == limit) | is_looping(history)) & scores.isfinite()
        offered = (scores / length**length_penalty).masked_fill(~ends, -math.inf).to(best_scores.dtype)
        top, which = torch.cat([best_scores[live], offered], 1).sort(descending=True, stable=True)
        captions = torch.cat([best[live], F.pad(history[..., 1:], (0, limit - length), value=tokenizer.end)], 1)
        best[live], best_scores[live] = captions.take_along_dim(which[:, :count, None], 1), top[:, :count]
        scores = scores.masked_fill(ends, -math.inf)
        ended = ended + ends.sum(1)

        # Stopping at `size` endings alone would let a few poor captions cut off the best one.
        horizon = torch.where(ended < size, limit, length)
        is_done = scores.amax(1) / horizon**length_penalty <= best_scores[live, -1]
        if not ensemble.is_check_due:
            scores = scores.masked_fill(is_done[:, None], -math.inf)
            ensemble.select(None, parents)
            continue
        going = (~is_done).nonzero()[:, 0]
        if len(going) == 0:
            break
        ensemble.select(going if len(going) < len(live) else None, parents[going])
        live, scores, history, ended = live[going], scores[going], history[going], ended[going]

    if grounded:
        match = torch.stack([member.match(best) for member in grounded]).mean(0)
        best_scores, order = (best_scores + match_weight * match).sort(descending=True, stable=True)
        best, best_scores = best.take_along_dim(order[:, :wanted, None], 1), best_scores[:, :wanted]

    rankings = []
    for captions, values in zip(best.cpu(), best_scores.tolist(), strict=True):
        ranking = list(zip(trimmed(captions, tokenizer.end), values, strict=True))
        rankings.append(ranking[:1] + [(tokens, value) for tokens, value in ranking[1:] if value > -math.inf])
    return rankings
