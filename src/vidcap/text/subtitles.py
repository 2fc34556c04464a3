"""Captions with times, as SubRip and WebVTT files have them."""

import html
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Cue(NamedTuple):
    start: float  # in seconds
    end: float
    caption: str


def merged(cues: Iterable[Cue]) -> Iterator[Cue]:
    """Neighbours that say the same become one."""
    current = None
    for cue in cues:
        if current and (current.end, current.caption) == (cue.start, cue.caption):
            current = current._replace(end=cue.end)
            continue
        if current:
            yield current
        current = cue
    if current:
        yield current


def as_srt(cues: Iterable[Cue]) -> Iterator[str]:
    """SubRip has no escapes. A word joiner, which is invisible, keeps a player from reading text as a tag."""
    for number, cue in enumerate(cues, 1):
        text = _one_line(cue.caption).replace("<", "<\u2060").replace("{", "{\u2060").replace("-->", "--\u2060>")
        yield f"{number}\n{clock(cue.start, ',')} --> {clock(cue.end, ',')}\n{text}\n"


def as_vtt(cues: Iterable[Cue]) -> Iterator[str]:
    blocks = (
        f"{clock(cue.start)} --> {clock(cue.end)}\n{html.escape(_one_line(cue.caption), quote=False)}\n" for cue in cues
    )
    return itertools.chain(["WEBVTT\n"], blocks)


def clock(seconds: float, point: str = ".") -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"


def _one_line(text: str) -> str:
    return " ".join(text.split())  # a blank line would end the cue
