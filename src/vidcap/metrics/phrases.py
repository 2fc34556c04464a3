"""A cheap sign of a broken sentence: three words in a row that no person has written."""

from collections.abc import Iterable, Iterator

from vidcap.metrics.cider import Gram, Words


def _triples(words: Words) -> Iterator[Gram]:
    """The start and the end count as words, so that "is playing a" is found out."""
    padded = ["", *words, ""]
    return zip(padded, padded[1:], padded[2:], strict=False)


class Phrases:
    def __init__(self, sentences: Iterable[Words]) -> None:
        self.known = {triple for words in sentences for triple in _triples(words)}

    def unseen(self, words: Words) -> int:
        """How many of its triples none of the sentences has."""
        return sum(triple not in self.known for triple in _triples(words))
