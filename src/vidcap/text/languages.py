"""Language codes, and what a sample of captions shows of its script."""

import re
from collections.abc import Sequence

import regex

from vidcap.errors import require

SAMPLE = 200  # sentences

_OTHER_CODES = {"eng": "en", "zho": "zh", "chi": "zh", "cmn": "zh"}
_LETTER = regex.compile(r"\p{L}")
_HAN = regex.compile(r"[\u4e00-\u9fff]")
_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")
_LATIN = regex.compile(r"\p{Latin}")
UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")


def language_code(language: str) -> str:
    """An ISO 639 code without its region, so that `en-GB` and `eng` are scored as `en` is."""
    found = re.fullmatch(r"([a-z]{2,3})([-_][a-z0-9]+)*", language.lower())
    require(found, f"the language is '{language}'; give an ISO 639 code, such as en, zh, hi or ja")
    assert found
    return _OTHER_CODES.get(found[1], found[1])


def _share(script: regex.Pattern[str], sentences: Sequence[str]) -> float:
    letters = "".join(_LETTER.findall(" ".join(sentences[:SAMPLE])))
    return len(script.findall(letters)) / len(letters) if letters else 0.0


def is_chinese(sentences: Sequence[str]) -> bool:
    """Japanese shares its characters, but cannot go for long without kana."""
    return _share(_HAN, sentences) > 0.5 and _share(_KANA, sentences) < 0.05


def is_unspaced(sentences: Sequence[str]) -> bool:
    """Whether they are mostly in a script that puts no spaces between words."""
    return _share(UNSPACED, sentences) > 0.5


def is_latin(sentences: Sequence[str]) -> bool:
    """True also where there are no letters to go by."""
    return _share(_LATIN, sentences) > 0.5 or _share(_LETTER, sentences) == 0
