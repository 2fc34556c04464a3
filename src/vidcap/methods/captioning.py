"""From encoded clips to sentences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch

from vidcap.core.batch import Clips
from vidcap.core.errors import require_at_least
from vidcap.metrics.cider import CiderD, Frequencies
from vidcap.models import search
from vidcap.models.captioner import Captioner
from vidcap.models.search import Member, Tokens
from vidcap.text.tokenizer import tokenize
from vidcap.text.vocabulary import END, SPECIAL_WORDS

CANDIDATE_TEMPERATURE = 0.5
SAMPLES_AT_ONCE = 1024


def members_of(captioner: Captioner, decoders: Sequence[int], clips: Clips) -> list[Member]:
    values = captioner.encode(clips)[:, 0]
    return [Member(captioner, decoder, values) for decoder in decoders]


def reward_words(references: Mapping[str, Sequence[str]], language: str) -> list[list[list[str]]]:
    """Each clip's captions as words, with the end token. Without it, CIDEr-D favours stopping in mid-phrase."""
    return [[[*tokenize(text, language), SPECIAL_WORDS[END]] for text in texts] for texts in references.values()]


def samples_as_references(
    members: Sequence[Member], count: int, frequencies: Frequencies | None, seed: int | None = None
) -> CiderD:
    """A scorer whose references are `count` of the model's own captions for each clip."""
    words = members[0].captioner.vocabulary.words
    samples = [[words[token] for token in tokens] for tokens in search.sample(members, count, seed=seed)]
    return CiderD([samples[start : start + count] for start in range(0, len(samples), count)], frequencies)


@dataclass
class Search:
    beam_size: int
    length_penalty: float
    consensus: int = 0
    frequencies: Frequencies | None = None  # of the training captions, for consensus

    def __post_init__(self) -> None:
        require_at_least(1, beam_size=self.beam_size)
        require_at_least(0, length_penalty=self.length_penalty, consensus=self.consensus)

    def __call__(self, members: Sequence[Member]) -> list[str]:
        found = search.beam(members, self.beam_size, self.length_penalty)
        if self.consensus:
            size = max(1, SAMPLES_AT_ONCE // self.consensus)
            for start in range(0, len(found), size):
                some = [member._replace(values=member.values[start : start + size]) for member in members]
                found[start : start + size] = self._most_agreeable(some, found[start : start + size])
        return [members[0].captioner.vocabulary.decode(tokens) for tokens in found]

    def _most_agreeable(self, members: Sequence[Member], best: list[Tokens]) -> list[Tokens]:
        """Minimum Bayes risk: the candidate with the highest CIDEr-D against samples from the model itself."""
        count, words = self.consensus, members[0].captioner.vocabulary.words
        cider = samples_as_references(members, count, self.frequencies, seed=0)
        likely, chosen = search.sample(members, count, CANDIDATE_TEMPERATURE, seed=1), []
        for clip, tokens in enumerate(best):
            candidates = list(dict.fromkeys(map(tuple, [tokens, *likely[clip * count : (clip + 1) * count]])))
            scores = cider([[words[token] for token in each] for each in candidates], [clip] * len(candidates))
            chosen.append(list(candidates[scores.argmax()]))
        return chosen

    def state(self) -> dict[str, Any]:
        """As plain values, for a checkpoint."""
        state: dict[str, Any] = {key: getattr(self, key) for key in ("beam_size", "length_penalty", "consensus")}
        if self.frequencies:
            grams, counts = zip(*sorted(self.frequencies.counts.items()), strict=True)
            state["frequencies"] = ["\n".join(map(" ".join, grams)), torch.tensor(counts), self.frequencies.clips]
        return state

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        options = dict(state)
        if "frequencies" in options:
            text, counts, clips = options["frequencies"]
            grams = (tuple(line.split(" ")) for line in text.split("\n"))
            options["frequencies"] = Frequencies(dict(zip(grams, counts.tolist(), strict=True)), clips)
        return cls(**options)
