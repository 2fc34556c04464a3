"""Minimum Bayes risk: the caption with the highest CIDEr-D against samples from the model itself."""

from collections.abc import Sequence

from vidcap.decoding import sampling
from vidcap.decoding.ensemble import Member, Ranking, Tokens
from vidcap.metrics.cider import CiderD, Frequencies

CANDIDATE_TEMPERATURE = 0.5
SAMPLES_AT_ONCE = 1024


def samples_as_references(
    members: Sequence[Member],
    count: int,
    frequencies: Frequencies | None,
    seed: int | None = None,
    clips: range | None = None,
) -> CiderD:
    """A scorer whose references are `count` of the model's own captions for each clip."""
    tokenizer = members[0].captioner.tokenizer
    samples = [tokenizer.generated_words(tokens) for tokens in sampling.sample(members, count, seed=seed, clips=clips)]
    return CiderD([samples[start : start + count] for start in range(0, len(samples), count)], frequencies)


def by_agreement(
    members: Sequence[Member], found: Sequence[Tokens], count: int, frequencies: Frequencies | None
) -> list[Ranking]:
    """For each clip, the caption that was `found` and `count` likely samples, by their CIDEr-D against others."""
    tokenizer = members[0].captioner.tokenizer
    at_once = max(1, SAMPLES_AT_ONCE // count)
    rankings = []
    for start in range(0, len(found), at_once):
        clips = range(start, min(start + at_once, len(found)))
        cider = samples_as_references(members, count, frequencies, seed=0, clips=clips)
        likely = sampling.sample(members, count, CANDIDATE_TEMPERATURE, seed=1, clips=clips)
        for place, clip in enumerate(clips):
            offered = [found[clip], *likely[place * count : (place + 1) * count]]
            candidates = list(dict.fromkeys(map(tuple, offered)))
            scores = cider([tokenizer.generated_words(each) for each in candidates], [place] * len(candidates))
            order = (-scores).argsort(kind="stable")
            rankings.append([(list(candidates[index]), 100 * float(scores[index])) for index in order])
    return rankings
