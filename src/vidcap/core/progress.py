"""Progress of long work: a bar on a terminal, and occasional lines in a log file."""

import io
import logging
import sys
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from tqdm import tqdm

FIRST_LINE_SECONDS = 10.0
LONGEST_SILENCE_SECONDS = 300.0
_LINE = "{desc}: {n_fmt} of {total_fmt}, {elapsed} so far, {remaining} left ({rate_fmt})"

log = logging.getLogger(__name__)


class Cost(NamedTuple):
    """What a part of a run is expected to take. None where that cannot be told."""

    what: str
    seconds: float | None
    disk: int = 0  # bytes


class _LogLines(io.TextIOBase):
    """Turns redrawings of a bar into messages, which grow rarer as the work goes on."""

    def __init__(self) -> None:
        self._started = self._due = time.monotonic()

    def write(self, text: str) -> int:
        now = time.monotonic()
        if text.strip() and now >= self._due:
            log.info("%s", text.strip())
            self._due = now + min(now - self._started, LONGEST_SILENCE_SECONDS)
        return len(text)


def progress(items: Iterable[Any] | None, label: str, unit: str = "it", **options: Any) -> "tqdm[Any]":
    """Iterate over the result, or pass no items and a `total`, and call its `update`. Short work shows nothing.

    `options` are tqdm's.
    """
    if sys.stderr.isatty():
        quiet = not log.isEnabledFor(logging.WARNING)  # as in all processes of a run but the first
        return tqdm(items, label, unit=unit, delay=1, dynamic_ncols=True, disable=quiet, **options)

    return tqdm(
        items,
        label,
        unit=unit,
        file=_LogLines(),
        bar_format=_LINE,
        position=0,
        delay=FIRST_LINE_SECONDS,
        miniters=1,
        **options,
    )
