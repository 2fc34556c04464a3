"""The tokenizer whose tokens are the training captions' words."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Self

from vidcap.text.tokenizer import END_WORD, Tokenizer
from vidcap.text.words import detokenize, tokenize

END = 0  # ends every caption, and is the input that starts one
UNKNOWN = 1
SPECIAL_WORDS = (END_WORD, "<unk>")


def commonest_first(counts: Counter[str]) -> list[str]:
    return sorted(counts, key=lambda word: (-counts[word], word))


class Vocabulary(Tokenizer):
    """`version` is that of the rules in `vidcap.text.words`."""

    def __init__(self, words: Sequence[str], language: str, max_words: int, version: int = 1) -> None:
        self.words = list(words)
        self.language = language
        self.max_words = max_words
        self.version = version
        self.start, self.end, self.forbidden = END, END, [UNKNOWN]
        self._ids = {word: index for index, word in enumerate(words)}

    @classmethod
    def build(cls, captions: Iterable[str], language: str, max_words: int, min_count: int, version: int = 1) -> Self:
        """The words seen `min_count` times or more."""
        counts: Counter[str] = Counter()
        for caption in captions:
            counts.update(tokenize(caption, language, version))
        kept = [word for word in commonest_first(counts) if counts[word] >= min_count]
        return cls([*SPECIAL_WORDS, *kept], language, max_words, version)

    def spec(self) -> dict[str, Any]:
        """What a checkpoint keeps beside `words`."""
        return {"type": "words", "version": self.version}

    def __len__(self) -> int:
        return len(self.words)

    def split(self, caption: str) -> list[str]:
        """All of a caption's tokens, as text."""
        return self.split_words(caption)

    def join(self, tokens: Sequence[str]) -> str:
        return detokenize(tokens, self.language, self.version)

    def encode(self, caption: str) -> list[int]:
        tokens = self.split(caption)[: self.max_words]
        return [*(self._ids.get(token, UNKNOWN) for token in tokens), END]

    def decode(self, tokens: Iterable[int]) -> str:
        return self.join([self.words[token] for token in tokens if token != END])

    def matches(self, other: Tokenizer) -> bool:
        return isinstance(other, Vocabulary) and self.words == other.words

    def split_words(self, caption: str) -> list[str]:
        return tokenize(caption, self.language, self.version)

    def generated_words(self, tokens: Sequence[int]) -> list[str]:
        return [self.words[token] for token in tokens]
