"""The job itself: which files are left, and where their captions go."""

import itertools
import logging
import os
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from vidcap.archive.items import Item, Row, find_items
from vidcap.archive.ledger import Ledger, ledger_of
from vidcap.core.files import write_text
from vidcap.core.progress import progress
from vidcap.errors import require
from vidcap.readers.ids import without_suffix
from vidcap.text.subtitles import Cue, as_srt, as_vtt, merged

WRITING_SHARE = 0.02  # of the job's time, at most, goes to writing the output anew

log = logging.getLogger(__name__)


@dataclass
class Job:
    """Files are `done` already, or get `captioned`, or have `failed`."""

    sources: Sequence[str | os.PathLike[str]]
    output: Path | None
    sidecar: Literal["txt", "srt", "vtt"] | None = None
    shard: tuple[int, int] = (1, 1)

    def __post_init__(self) -> None:
        require(self.output or self.sidecar, "name an output, or ask for sidecars")
        require(0 <= self.shard[0] <= self.shard[1] > 0, "a shard is I/N, with I from 1 to N or from 0 to N - 1")
        self._folder = os.path.join(os.path.abspath(self.output.parent), "") if self.output else ""
        if self.output:
            ledger_of(self.output)

    def run(
        self, describe: Callable[[Iterable[Item]], Iterator[list[Row]]], settings: Mapping[str, Any]
    ) -> Counter[str]:
        """`settings` are all that the captions depend on, beside the videos."""
        counts = Counter(captioned=0, done=0, failed=0)
        with ExitStack() as stack:
            ledger = stack.enter_context(Ledger.open(self.output)) if self.output else None
            if ledger:
                ledger.claim(settings)
                stack.callback(ledger.publish)
            states = Counter(self._is_done(item, stamp, ledger) for item, stamp in self._items())
            counts["done"], due = states[True], 0.0
            left = (each for each in self._items() if not self._is_done(*each, ledger)) if states[False] else ()
            ahead, behind = itertools.tee(left)
            results = zip(behind, describe(item for item, _ in ahead), strict=True)
            for (item, stamp), rows in progress(results, "Captioning", "file", total=states[False]):
                errors = [row["error"] for row in rows if "error" in row]
                counts["failed" if errors else "captioned"] += 1
                if errors:
                    log.warning("%s", errors[0])
                if ledger:
                    ledger.put(self._name(item), stamp, rows)
                if not errors:
                    self._write_sidecar(item, rows)
                if ledger and (started := time.monotonic()) >= due:
                    ledger.publish()
                    due = started + (time.monotonic() - started) / WRITING_SHARE
        return counts

    def untried(self) -> int:
        """How many of its files have neither captions nor a cause on record."""
        assert self.output
        with Ledger.open(self.output) as ledger:
            return sum(ledger.get(self._name(item), stamp) is None for item, stamp in self._items())

    def _items(self) -> Iterator[tuple[Item, str]]:
        """This shard's, each with what tells that it has changed. A file keeps its shard when others are added."""
        part, parts = self.shard
        for item in find_items(self.sources):
            if zlib.crc32(self._name(item).encode()) % parts == part % parts:
                try:
                    stat = item.path.stat()
                except OSError:  # reading it will name the cause
                    yield item, ""
                else:
                    yield item, f"{stat.st_size} {stat.st_mtime_ns} {item.segments}"

    def _name(self, item: Item) -> str:
        """From the output's folder where it lies below that, so that the two can be moved together."""
        name = os.path.abspath(item.path).removeprefix(self._folder)
        return name.encode(errors="backslashreplace").decode()

    def _is_done(self, item: Item, stamp: str, ledger: Ledger | None) -> bool:
        if ledger is None:
            return os.path.lexists(self._sidecar_of(item))
        rows = ledger.get(self._name(item), stamp)
        if rows is None or any("error" in row for row in rows):
            return False
        self._write_sidecar(item, rows)
        return True

    def _sidecar_of(self, item: Item) -> Path:
        suffix = "srt" if item.segments and self.sidecar == "txt" else self.sidecar
        return item.path.absolute().with_name(f"{without_suffix(item.path.absolute().name)}.{suffix}")

    def _write_sidecar(self, item: Item, rows: Sequence[Row]) -> None:
        if not self.sidecar or os.path.lexists(path := self._sidecar_of(item)):
            return
        if path.suffix == ".txt":
            return write_text(path, f"{rows[0]['caption']}\n")
        cues = merged(Cue(row["start"], row["end"], row["caption"] or "") for row in rows)
        write_text(path, "\n".join(as_srt(cues) if path.suffix == ".srt" else as_vtt(cues)))
