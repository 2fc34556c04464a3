"""A cheap sign of a broken sentence: a few words in a row that no person has written."""

from collections.abc import Iterable, Iterator

from vidcap.metrics.cider import Gram, Words
from vidcap.text.tokenizer import END_WORD


class Phrases:
    """The runs of `length` words in some sentences. The start and the end count, so "is playing a" is found out."""

    def __init__(self, sentences: Iterable[Words], length: int) -> None:
        self.length = length
        self.known = {phrase for words in sentences for phrase in self._phrases(words)}

    def unseen(self, words: Words) -> int:
        """How many of its phrases none of the sentences has."""
        return sum(phrase not in self.known for phrase in self._phrases(words))

    def _phrases(self, words: Words) -> Iterator[Gram]:
        padded = ["", *(word for word in words if word != END_WORD), END_WORD]
        return zip(*(padded[start:] for start in range(self.length)), strict=False)
