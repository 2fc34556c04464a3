"""A model's search settings, and the search that turns them into captions.

Consensus is minimum Bayes risk decoding. It picks the caption with the highest CIDEr-D against the model's own samples.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch

from vidcap.core.clip import Caption
from vidcap.decoding import sampling
from vidcap.decoding.beam import beam_search, best_beams
from vidcap.decoding.ensemble import Member, Ranking, Tokens, mixture
from vidcap.errors import require, require_at_least
from vidcap.metrics.cider import CiderD, Frequencies, gram_hash
from vidcap.models.decoder import is_looping
from vidcap.text.tokenizer import Tokenizer

CANDIDATE_TEMPERATURE = 0.5
SAMPLES_AT_ONCE = 1024


def samples_as_references(
    members: Sequence[Member],
    count: int,
    frequencies: Frequencies | None,
    seed: int | None = None,
    clips: range | None = None,
) -> CiderD:
    """Return a scorer whose references are `count` captions that the model samples for each clip."""
    tokenizer = members[0].captioner.tokenizer
    samples = [tokenizer.generated_words(tokens) for tokens in sampling.sample(members, count, seed=seed, clips=clips)]
    return CiderD([samples[start : start + count] for start in range(0, len(samples), count)], frequencies)


def with_guidance(members: Sequence[Member], guidance: float) -> list[Member]:
    return [member if member.guidance == guidance else replace(member, guidance=guidance) for member in members]


def by_agreement(
    members: Sequence[Member], found: Sequence[Tokens], count: int, frequencies: Frequencies | None
) -> list[Ranking]:
    """Rank each clip's candidates by their CIDEr-D against `count` unguided samples.

    The candidates are the caption that beam search `found`, and `count` samples at a low temperature.
    """
    unguided = with_guidance(members, 1.0)
    tokenizer = members[0].captioner.tokenizer
    at_once = max(1, SAMPLES_AT_ONCE // count)
    rankings = []
    for start in range(0, len(found), at_once):
        clips = range(start, min(start + at_once, len(found)))
        cider = samples_as_references(unguided, count, frequencies, seed=0, clips=clips)
        likely = sampling.sample(members, count, CANDIDATE_TEMPERATURE, seed=1, clips=clips)
        for place, clip in enumerate(clips):
            offered = [found[clip], *likely[place * count : (place + 1) * count]]
            candidates = list(dict.fromkeys(map(tuple, offered)))
            scores = cider([tokenizer.generated_words(each) for each in candidates], [place] * len(candidates))
            order = (-scores).argsort(kind="stable")
            rankings.append([(list(candidates[index]), 100 * float(scores[index])) for index in order])
    return rankings


SETTINGS = ("beam_size", "length_penalty", "consensus", "guidance", "match_weight")
NEUTRAL = {"guidance": 1.0, "match_weight": 0.0}  # the values at which these settings do nothing
MAX_CAPTIONS = 100_000  # the most beams or samples for one clip
MAX_GUIDANCE = 10
MAX_MATCH_WEIGHT = 100


@dataclass
class Search:
    """How a model finds its captions. `SearchOptions` in `vidcap.methods.options` explains each setting."""

    beam_size: int
    length_penalty: float
    consensus: int = 0
    frequencies: Frequencies | None = None  # of the model's own training captions: the IDF of consensus
    guidance: float = 1.0
    match_weight: float = 0.0

    def __post_init__(self) -> None:
        require_at_least(1, beam_size=self.beam_size)
        require_at_least(0, length_penalty=self.length_penalty, consensus=self.consensus)
        require(
            max(self.beam_size, self.consensus) <= MAX_CAPTIONS,
            f"beam_size and consensus must be within the limit of {MAX_CAPTIONS:,}",
        )
        require(
            1 <= self.guidance <= MAX_GUIDANCE,
            f"guidance is {self.guidance}, and must be between 1, which turns it off, and {MAX_GUIDANCE}",
        )
        require(
            0 <= self.match_weight <= MAX_MATCH_WEIGHT,
            f"match_weight is {self.match_weight}, and must be between 0, which turns it off, and {MAX_MATCH_WEIGHT}",
        )

    def __call__(self, members: Sequence[Member]) -> list[str]:
        return [_as_text(tokens, members[0].captioner.tokenizer) for tokens in self._best(members)]

    @torch.no_grad()
    def with_confidence(self, members: Sequence[Member]) -> list[Caption]:
        """Return each clip's caption, with the geometric mean of its tokens' unguided probabilities."""
        found, captioner = self._best(members), members[0].captioner
        captions = captioner.pack(found, range(len(found)))
        totals = captions.totals(mixture([member.log_probs(captions) for member in members])).tolist()
        return [
            Caption(_as_text(tokens, captioner.tokenizer), math.exp(total / len(tokens)))
            for tokens, total in zip(found, totals, strict=True)
        ]

    def _best(self, members: Sequence[Member]) -> list[Tokens]:
        self.check()
        members = with_guidance(members, self.guidance)
        found = beam_search(members, self.beam_size, self.length_penalty, self.match_weight)
        if self.consensus:
            return [ranking[0][0] for ranking in by_agreement(members, found, self.consensus, self.frequencies)]
        return found

    def n_best(self, members: Sequence[Member], count: int) -> list[list[tuple[str, float]]]:
        """Return up to `count` distinct captions of each clip, best first, each with its score in the search."""
        self.check()
        members = with_guidance(members, self.guidance)
        if self.consensus:
            found = beam_search(members, self.beam_size, self.length_penalty, self.match_weight)
            rankings = by_agreement(members, found, self.consensus, self.frequencies)
        else:
            rankings = best_beams(members, max(self.beam_size, count), self.length_penalty, count, self.match_weight)
        return [_distinct_sentences(ranking, members[0].captioner.tokenizer, count) for ranking in rankings]

    def check(self) -> None:
        require(
            not self.consensus or (self.frequencies and self.frequencies.clips),
            "consensus needs the word frequencies of the model's training captions, and it has none; use beam search, "
            "or `vidcap decode` with the data that it was trained on",
        )

    def state(self) -> dict[str, Any]:
        """Return the settings as plain values, for a checkpoint."""
        state: dict[str, Any] = {key: getattr(self, key) for key in SETTINGS}
        if self.frequencies:
            counts = self.frequencies.counts
            grams = sorted(counts)
            text = (
                torch.tensor(grams, dtype=torch.int64) if self.frequencies.hashed else "\n".join(map(" ".join, grams))
            )
            numbers = torch.tensor([counts[gram] for gram in grams], dtype=torch.int32)
            state["frequencies"] = [text, numbers, self.frequencies.clips]
        return state

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        search = cls(**{key: state[key] for key in SETTINGS})
        if "frequencies" in state:
            text, numbers, clips = state["frequencies"]
            is_hashed = isinstance(text, torch.Tensor)
            grams = text.tolist() if is_hashed else _grams(text)
            search.frequencies = Frequencies(dict(zip(grams, numbers.tolist(), strict=True)), clips, is_hashed)
        return search


def _grams(text: str) -> list[tuple[str, ...]]:
    return [tuple(line.split(" ")) for line in text.split("\n") if line]


def hashed(grams: str | torch.Tensor) -> torch.Tensor:
    """Return hashes of the n-grams in `Search.state`, so that an export quotes no training caption."""
    return (
        grams if isinstance(grams, torch.Tensor) else torch.tensor([*map(gram_hash, _grams(grams))], dtype=torch.int64)
    )


def _as_text(tokens: Tokens, tokenizer: Tokenizer) -> str:
    """Return the caption for generated tokens. It is incomplete if a loop or the length limit stopped it."""
    has_ended = tokens[-1] == tokenizer.end and not is_looping(torch.tensor(tokens[:-1]))
    return tokenizer.as_caption(tokens, is_complete=has_ended)


def _distinct_sentences(ranking: Ranking, tokenizer: Tokenizer, count: int) -> list[tuple[str, float]]:
    """Return the best `count` different sentences, as word pieces can spell one sentence in several ways."""
    sentences: dict[str, float] = {}
    for tokens, score in ranking:
        sentences.setdefault(_as_text(tokens, tokenizer), score)
        if len(sentences) == count:
            break
    return list(sentences.items())


def reference_words(references: Mapping[str, Sequence[str]], tokenizer: Tokenizer) -> list[list[list[str]]]:
    """Split each clip's captions into the words that rewards and consensus compare."""
    return [[tokenizer.reference_words(text) for text in texts] for texts in references.values()]


def count_frequencies(references: Mapping[str, Sequence[str]], tokenizer: Tokenizer) -> Frequencies:
    return Frequencies.count(map(tokenizer.reference_words, texts) for texts in references.values())
