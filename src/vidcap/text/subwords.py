"""A tokenizer of word pieces, for scripts without spaces and for data whose words are mostly rare."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Self

import tokenizers

from vidcap.text.tokenizer import Tokenizer
from vidcap.text.vocabulary import SPECIAL_WORDS, Vocabulary, commonest_first
from vidcap.text.words import tokenize

SPACE = " "  # begins the first piece of each word


def _spaced_words(caption: str) -> list[str]:
    # No language is named, so that Chinese is not cut into words first.
    return [SPACE + word for word in tokenize(caption, "", version=2)]


class Subwords(Vocabulary):
    """Byte-pair encoding over characters. `words` are the pieces, and `merges` the pairs that are joined, in order."""

    def __init__(self, words: Sequence[str], language: str, max_words: int, merges: Sequence[Sequence[str]]) -> None:
        super().__init__(words, language, max_words, version=2)
        self.merges = [list(pair) for pair in merges]
        pairs = [(first, second) for first, second in merges]
        self._model = tokenizers.models.BPE(self._ids, pairs, unk_token=SPECIAL_WORDS[1])

    @classmethod
    def train(cls, captions: Iterable[str], language: str, max_words: int, size: int, min_count: int) -> Self:
        """Every character is a piece. Pairs seen `min_count` times or more are joined until there are `size` pieces."""
        words = [word for caption in captions for word in _spaced_words(caption)]
        learner = tokenizers.Tokenizer(tokenizers.models.BPE())
        trainer = tokenizers.trainers.BpeTrainer(
            vocab_size=size,
            min_frequency=max(2, min_count),  # or a caption without spaces would become one piece
            show_progress=False,
        )
        learner.train_from_iterator(words, trainer)
        counts = Counter(dict.fromkeys(learner.get_vocab(), 0))
        for word in words:
            counts.update(piece.value for piece in learner.model.tokenize(word))
        pieces = [piece for piece in commonest_first(counts) if piece not in SPECIAL_WORDS]
        merges = json.loads(learner.to_str())["model"]["merges"]
        return cls([*SPECIAL_WORDS, *pieces], language, max_words, merges)

    def spec(self) -> dict[str, Any]:
        return {"type": "subwords", "merges": self.merges}

    def split(self, caption: str) -> list[str]:
        return [piece.value for word in _spaced_words(caption) for piece in self._model.tokenize(word)]

    def join(self, tokens: Sequence[str]) -> str:
        return " ".join("".join(tokens).split())

    # Pieces are not words, so rewards go by the decoded text.
    split_words = Tokenizer.split_words
    generated_words = Tokenizer.generated_words
