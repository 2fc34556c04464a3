"""Facts: which statements of a caption its references entail, and which of theirs it entails.

It follows AutoDQ, from "Tarsier: Recipes for Training and Evaluating Large Video Description Models", but divides
texts by rule, and counts a statement by the judge's probability.
"""

import functools
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from vidcap.core.clip import Clip
from vidcap.core.files import cached, digest
from vidcap.core.progress import map_ahead, progress
from vidcap.errors import require
from vidcap.features.pretrained import from_pretrained, load_pretrained, model_identity
from vidcap.models.served import REQUESTS_AT_ONCE, ServedModel, is_served
from vidcap.text.sentences import sentences

MODELS = {"en": "cross-encoder/nli-MiniLM2-L6-H768", None: "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"}
MOST_REFERENCES = 20  # of a clip, evenly spaced
TOKENS_AT_ONCE = 2048
PAIRS_BETWEEN_SAVES = 4096
QUESTION = (
    "A description of a video:\n{}\n\nA statement:\n{}\n\nDoes the description entail the statement? Answer yes or no."
)

_END_OF_CLAUSE = re.compile(
    r"(?:[,;] (?:and |while |then |but )?| (?:while|and then|as|and(?= \w+ing)) )(?=(?:\S+ ){2}\S)"
)

Pair = tuple[str, str]  # a text, and a statement that it may entail


@dataclass
class Verdicts:
    """Statements, each with the probability that the other side entails it."""

    ours: list[tuple[str, float]]
    theirs: list[list[tuple[str, float]]]  # by reference

    def scores(self) -> tuple[float, float, float]:
        """F1, precision and recall."""
        precision, recall = _mean(self.ours), statistics.fmean(map(_mean, self.theirs))
        return statistics.harmonic_mean([precision, recall]), precision, recall

    def faults(self) -> dict[str, list[str]]:
        missed = dict.fromkeys(text for reference in self.theirs for text, chance in reference if chance < 0.5)
        return {"invented": [text for text, chance in self.ours if chance < 0.5], "missed": list(missed)}


def _mean(statements: Sequence[tuple[str, float]]) -> float:
    return statistics.fmean(chance for _, chance in statements) if statements else 0.0


def statements(text: str) -> list[str]:
    """Its sentences, divided at commas and conjunctions where three words or more stand on both sides."""
    found: list[str] = []
    for sentence in sentences(text):
        start = 0
        for joint in _END_OF_CLAUSE.finditer(sentence):
            if len(sentence[start : joint.start()].split()) >= 3:
                found.append(sentence[start : joint.start()])
                start = joint.end()
        found.append(sentence[start:])
    return list(dict.fromkeys(map(_as_sentence, found)))


def _as_sentence(text: str) -> str:
    """As the judges' training data are written."""
    return text[:1].upper() + text[1:] + "." * text[-1:].isalnum()


def by_clip(
    model: str, systems: Sequence[Sequence[str]], clips: Sequence[Clip], language: str, device: torch.device
) -> NDArray[np.float64]:
    """(3, systems, clips): F1, precision and recall, times 100."""
    scores = [[each.scores() for each in verdicts(model, captions, clips, device)] for captions in systems]
    return 100 * np.array(scores).transpose(2, 0, 1)


def verdicts(model: str, captions: Sequence[str], clips: Sequence[Clip], device: torch.device) -> list[Verdicts]:
    """A statement of a caption counts by the reference that supports it best."""
    cases, pairs = [], []
    for caption, clip in zip(map(_as_sentence, captions), clips, strict=True):
        distinct = list(dict.fromkeys(map(_as_sentence, clip.captions)))
        references = distinct[:: -(-len(distinct) // MOST_REFERENCES)]
        cases.append((caption, references))
        pairs += [(reference, text) for reference in references for text in statements(caption)]
        pairs += [(caption, text) for reference in references for text in statements(reference) if caption]
    chances = (_entailment if is_served(model) else _entailment_by_sentence)(model, pairs, device)
    return [
        Verdicts(
            [(text, max(chances[reference, text] for reference in references)) for text in statements(caption)],
            [[(text, chances.get((caption, text), 0.0)) for text in statements(each)] for each in references],
        )
        for caption, references in cases
    ]


def _entailment_by_sentence(model: str, pairs: Iterable[Pair], device: torch.device) -> dict[Pair, float]:
    """Models of entailment learn from single sentences and misjudge paragraphs, so the most telling sentence counts."""
    parts = {pair: [(sentence, pair[1]) for sentence in sentences(pair[0])] for pair in set(pairs)}
    chances = _entailment(model, itertools.chain(*parts.values()), device)
    return {pair: max((chances[part] for part in each), default=0.0) for pair, each in parts.items()}


def _entailment(model: str, pairs: Iterable[Pair], device: torch.device) -> dict[Pair, float]:
    by_name = {digest(pair): pair for pair in sorted(set(pairs), key=lambda pair: (len("".join(pair)), pair))}
    judge = functools.cache(lambda: ChatJudge(model) if is_served(model) else EntailmentJudge(model, device))
    shaped_by = [model, QUESTION if is_served(model) else model_identity(model)]
    names, chances = list(by_name), []
    with progress(None, "Facts", "pair", total=len(names)) as bar:

        def compute(lacking: list[str]) -> Iterator[float]:
            for chance in judge()([by_name[name] for name in lacking]):
                bar.update()
                yield chance

        for start in range(0, len(names), PAIRS_BETWEEN_SAVES):
            chances += cached("facts", shaped_by, names[start : start + PAIRS_BETWEEN_SAVES], compute)
    return dict(zip(by_name.values(), chances, strict=True))


class EntailmentJudge:
    def __init__(self, model: str, device: torch.device) -> None:
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        self.tokenizer, self.device = from_pretrained(AutoTokenizer, model), device
        self.network = load_pretrained(AutoModelForSequenceClassification, model).to(device).eval()
        labels = {name.lower(): number for number, name in self.network.config.id2label.items()}
        require(
            "entailment" in labels, f"Facts needs a model of entailment, and the labels of {model} are {[*labels][:5]}"
        )
        self.label, self.limit = labels["entailment"], min(512, self.tokenizer.model_max_length)

    @torch.no_grad()
    def __call__(self, pairs: Sequence[Pair]) -> Iterator[float]:
        size = max(1, 3 * TOKENS_AT_ONCE // max(len("".join(pair)) for pair in pairs))
        for start in range(0, len(pairs), size):
            texts, claims = zip(*pairs[start : start + size], strict=True)
            inputs = self.tokenizer(texts, claims, padding=True, return_tensors="pt", verbose=False)
            longest = inputs["attention_mask"].sum(1).argmax()
            require(
                inputs["input_ids"].shape[1] <= self.limit,
                f"Facts: {texts[longest][:60]!r}... and its statement are past the judge's limit of {self.limit} "
                "tokens; divide the text into sentences, or name a chat model as the judge",
            )
            yield from self.network(**inputs.to(self.device)).logits.softmax(-1)[:, self.label].tolist()


class ChatJudge:
    def __init__(self, model: str) -> None:
        self.model = ServedModel(model)

    def __call__(self, pairs: Sequence[Pair]) -> Iterator[float]:
        return map_ahead(self._ask, pairs, REQUESTS_AT_ONCE)

    def _ask(self, pair: Pair) -> float:
        answer = self.model.ask(QUESTION.format(*pair)).text
        verdict = re.match(r"\W*(yes|no)\b", answer.lower())
        require(verdict, f"Facts: {self.model.name} answered neither yes nor no, but {answer[:80]!r}")
        return float(bool(verdict and verdict[1] == "yes"))
