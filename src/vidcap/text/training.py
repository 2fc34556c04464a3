"""Making a tokenizer from the training captions, and again from a checkpoint."""

import logging
from collections.abc import Sequence

from vidcap.core.batch import DataInfo
from vidcap.core.errors import require
from vidcap.text.languages import is_unspaced
from vidcap.text.subwords import Subwords
from vidcap.text.vocabulary import SPECIAL_WORDS, Vocabulary

NOTABLE_UNKNOWN_SHARE = 0.1

log = logging.getLogger(__name__)


def learn_vocabulary(
    captions: Sequence[str], language: str, max_words: int, min_count: int, version: int, subwords: int | None
) -> Vocabulary:
    """Of words by the rules of `version`, or of `subwords` pieces."""
    if subwords:
        return Subwords.train(captions, language, max_words, subwords, min_count)
    return Vocabulary.build(captions, language, max_words, min_count, version)


def check_spaces(captions: Sequence[str], language: str, subwords: int | None) -> None:
    require(
        subwords or language == "zh" or not is_unspaced(captions),
        "the captions put no spaces between words, so each would be one word; set data.subwords=4000",
    )


def check_vocabulary(vocabulary: Vocabulary, captions: Sequence[str], min_count: int) -> None:
    """Say how much of the training captions it loses."""
    require(
        len(vocabulary) > len(SPECIAL_WORDS),
        f"no word occurs {min_count} times in the training captions; lower data.min_word_count",
    )
    known = set(vocabulary.words)
    cut = unknown = total = 0
    for caption in captions:
        tokens = vocabulary.split(caption)
        cut += len(tokens) > vocabulary.max_words
        unknown += sum(token not in known for token in tokens)
        total += len(tokens)
    if cut:
        log.warning(
            "%d of %d training captions are cut to %d tokens; raise data.max_words to keep them whole",
            *(cut, len(captions), vocabulary.max_words),
        )
    if unknown:
        level = logging.WARNING if unknown > NOTABLE_UNKNOWN_SHARE * total else logging.INFO
        log.log(level, "%d of %d training words are rarer than data.min_word_count, and so unknown", unknown, total)


def vocabulary_of(data: DataInfo) -> Vocabulary:
    if data.tokenizer["type"] == "subwords":
        return Subwords(data.words, data.language, data.max_words, data.tokenizer["merges"])
    return Vocabulary(data.words, data.language, data.max_words, data.tokenizer["version"])
