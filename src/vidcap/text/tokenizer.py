"""Sentences to words and back, in English and Chinese."""

import functools
import logging
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, Literal

Language = Literal["en", "zh"]

_WORD = re.compile(r"[^\W_]+(?:['-][^\W_]+)*")


@functools.cache
def _jieba() -> Any:
    import jieba

    jieba.setLogLevel(logging.WARNING)
    return jieba


def segmenter() -> str:
    return f"jieba {_jieba().__version__}"


def tokenize(sentence: str, language: str) -> list[str]:
    """Lower-case words without punctuation. Spaces in Chinese are ignored, and jieba finds the words."""
    text = unicodedata.normalize("NFKC", sentence).lower().replace("’", "'")
    if language == "zh":
        return [word for word in _jieba().cut("".join(text.split())) if _WORD.search(word)]
    return _WORD.findall(text)


def detokenize(words: Sequence[str], language: str) -> str:
    return ("" if language == "zh" else " ").join(words)


def is_chinese(sentences: Sequence[str]) -> bool:
    """Whether most letters of the first sentences are Chinese characters."""
    letters = [character for sentence in sentences[:200] for character in sentence if character.isalpha()]
    return sum("\u4e00" <= letter <= "\u9fff" for letter in letters) > len(letters) / 2
