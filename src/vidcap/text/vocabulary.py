"""Words to token ids and back."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

from vidcap.text.tokenizer import detokenize, tokenize

END = 0  # ends every caption, and is the input that starts one
UNKNOWN = 1
SPECIAL_WORDS = ("<end>", "<unk>")


class Vocabulary:
    def __init__(self, words: Sequence[str], language: str, max_words: int) -> None:
        self.words = list(words)
        self.language = language
        self.max_words = max_words
        self._ids = {word: index for index, word in enumerate(words)}

    @classmethod
    def build(cls, captions: Iterable[str], language: str, max_words: int, min_count: int) -> Self:
        """The words seen `min_count` times or more, commonest first."""
        counts = Counter(word for caption in captions for word in tokenize(caption, language))
        kept = sorted((w for w, count in counts.items() if count >= min_count), key=lambda w: (-counts[w], w))
        return cls([*SPECIAL_WORDS, *kept], language, max_words)

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, caption: str) -> list[int]:
        words = tokenize(caption, self.language)[: self.max_words]
        return [*(self._ids.get(word, UNKNOWN) for word in words), END]

    def decode(self, tokens: Iterable[int]) -> str:
        return detokenize([self.words[token] for token in tokens if token != END], self.language)
