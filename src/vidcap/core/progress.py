"""Long work: its progress, what it is expected to cost, and reading ahead of it."""

import io
import logging
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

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


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 100 * 60 else f"{seconds / 3600:.1f} h"


def readable_size(size: int) -> str:
    return tqdm.format_sizeof(size, "B")


def seconds_of(work: Callable[[], object]) -> float:
    """Of a second call, if the first was quick enough for start-up to be much of it. `work` waits for its device."""
    for _ in range(2):
        started = time.perf_counter()
        work()
        seconds = time.perf_counter() - started
        if seconds > 5:
            break
    return seconds


MOST_THREADS = 8

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None, least: int = 0
) -> Iterator[Result]:
    """Like `map`, with at `least` the next few results made while the caller works on this one.

    Threads suffice, as FFmpeg and torch release the GIL, and they need no shared memory.
    """
    threads = threads or min(MOST_THREADS, os.cpu_count() or 1)
    pool = ThreadPoolExecutor(threads)
    waiting: deque[Future[Result]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > max(least, 2 * threads):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def quietly() -> Iterator[None]:
    """Without the messages of progress, for work that is only tried or that prints its own account."""
    logging.disable(logging.INFO)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
