"""Caption files of every layout, as one list of records, with an account of how they were read."""

import logging
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from vidcap.errors import VidcapError, require, some
from vidcap.readers.cells import as_caption, as_identifier, as_split
from vidcap.readers.columns import (
    CONVERSATIONS,
    ID_NAMES,
    VAGUE_NAMES,
    Choice,
    Columns,
    looks_like_split,
    looks_like_time,
    plain,
)
from vidcap.readers.decoding import content_suffix, parse_json, read_text
from vidcap.readers.ids import without_suffix
from vidcap.readers.layouts import JsonLayout, flat_rows, is_json
from vidcap.readers.tables import Rows, parquet_rows, table_rows
from vidcap.readers.times import Segment, attempted_spans, is_blank, segment_id, segments_of

_MAX_SPLIT_VALUES = 8  # a column with more distinct values is no split

log = logging.getLogger(__name__)


class Record(NamedTuple):
    id: str
    caption: str  # may be empty
    split: str | None = None
    source: str | None = None  # the longer video that the clip was cut from
    video: str | None = None  # the name of its file, where that is not the id
    segment: Segment | None = None  # the part of that file that it is
    category: str | None = None


def read_records(path: Path, language: str = "en") -> list[Record]:
    return read_caption_file(path, Columns(language=language)).records


def read_caption_file(path: Path, columns: Columns, text: str | None = None) -> "CaptionFile":
    """Read JSON, JSON Lines, Parquet, a table with a header, or lines of `<id> <caption>`."""
    if content_suffix(path) == ".parquet":
        return _read(path, lambda: parquet_rows(path), columns, {})
    content = read_text(path) if text is None else text
    if is_json(content, path):
        layout = JsonLayout(parse_json(content, path), path, columns)
        return _read(path, layout.rows, columns, layout.beside)
    return _read(path, lambda: table_rows(content, path, columns), columns, {})


def _read(path: Path, rows: Callable[[], Rows], columns: Columns, beside: dict[str, None]) -> "CaptionFile":
    is_corpus = not any(columns.named.values()) and _is_msvd_corpus(rows())
    source = _english_rows if is_corpus else iter
    file = CaptionFile(path, source(rows()), columns)
    split = file.likely_split()
    if split:  # it takes all of a column's values to tell
        file = CaptionFile(path, source(rows()), replace(columns, named={**columns.named, "split": split}))
    file.finish(list(beside))
    return file


def _is_msvd_corpus(rows: Rows) -> bool:
    for _, row in rows:
        cells = {plain(column): as_identifier(cell) for column, cell in row.items()}
        if not {"videoid", "start", "end", "language"} <= cells.keys():
            return False
        if cells["language"].lower() == "english":
            return "description" in cells or len(cells["videoid"]) == 11  # as YouTube's are
    return False


def _english_rows(rows: Rows) -> Rows:
    """The MSVD corpus has many languages, and names a clip by its video and times."""
    for place, row in rows:
        cells = {plain(column): cell for column, cell in row.items() if plain(column) != "annotationtime"}
        if as_identifier(cells.pop("language", None)).lower() == "english":
            name = "_".join(as_identifier(cells.pop(column, None)) for column in ("videoid", "start", "end"))
            yield place, {"videoid": name, **cells}


class CaptionFile:
    def __init__(self, path: Path, rows: Rows, columns: Columns) -> None:
        self.path, self.columns = path, columns
        self.records: list[Record] = []
        self.used: dict[str, str] = {}  # each column's role
        self.ignored: list[str] = []
        self.doubts: list[str] = []  # readings that may not be what the user meant, and how to settle them
        self._choices: dict[tuple[str, ...], Choice] = {}
        self._values: dict[str, set[str]] = {}  # of the unused columns, while they are few
        self._bad_time: str | None = None
        self._unread_spans: set[tuple[str, object]] = set()  # each with its video

        for place, row in rows:
            try:
                for cells in flat_rows(row, columns):
                    self._add(cells, place)
            except VidcapError as error:
                raise VidcapError(f"{path}, {place}: {error}") from None
            except RecursionError:
                raise VidcapError(f"{path}, {place}: not a caption file; it is nested too deeply") from None
        require(self.records, f"{path}: holds no captions")

    def account(self) -> str:
        used = ", ".join(role if plain(name) == role else f"{name} ({role})" for name, role in self.used.items())
        return f"{self.path}: columns used: {used}; ignored: {some(self.ignored, 12) or 'none'}"

    def warn(self) -> None:
        for doubt in self.doubts:
            log.warning("%s: %s", self.path, doubt)

    def _add(self, row: dict[str, Any], place: str) -> None:
        names = tuple(row)
        if names not in self._choices:
            if [] in row.values() and not self.columns.captions(names):  # a video whose list of captions is empty
                return
            self._choices[names] = self._choose(names)
        choice = self._choices[names]
        self._note_values(row)

        name = as_identifier(row[choice.video])
        if not name:
            raise VidcapError(f"no video id in the column '{choice.video}'")
        split = self._split(row[choice.split]) if choice.split else None
        source = next(filter(None, map(as_identifier, map(row.get, choice.sources))), None)
        file = as_identifier(row[choice.file]) if choice.file else None
        category = as_identifier(row[choice.category]) if choice.category else None

        captions = []
        for column in choice.captions:
            captions += self._captions(column, row[column])
        try:
            segments = segments_of(row, choice, len(captions))
        except VidcapError as error:  # which matters only if times turn out to mean segments
            self._bad_time = self._bad_time or f"{place}: {error}"
            self._unread_spans |= {(without_suffix(name), span) for span in attempted_spans(row, choice)}
            segments = [None] * len(captions)
        for caption, segment in zip(captions, segments, strict=True):
            self.records.append(Record(name, caption, split, source, file or None, segment, category or None))

    def _choose(self, names: tuple[str, ...]) -> Choice:
        choice = self.columns.choose(names)
        roles = [(choice.video, "video"), (choice.file, "file"), *((name, "caption") for name in choice.captions)]
        roles += [(choice.split, "split"), (choice.start, "start" if choice.end or choice.duration else "times")]
        roles += [(choice.end, "end"), (choice.duration, "duration"), *((name, "source") for name in choice.sources)]
        roles += [(choice.category, "category")] if choice.category not in dict(roles) else []
        self.used |= {name: role for name, role in roles if name}
        for name in names:
            if name not in self.used and name not in self.ignored:
                self.ignored.append(name)
                if plain(name.rpartition(".")[2]) not in ID_NAMES:
                    self._values[name] = set()
        return choice

    def _note_values(self, row: dict[str, Any]) -> None:
        if "split" in self.columns.named or "split" in self.used.values():
            return
        for name in list(self._values):
            self._values[name].add(as_identifier(row.get(name)))
            if len(self._values[name]) > _MAX_SPLIT_VALUES:
                del self._values[name]

    def _captions(self, column: str, cell: Any) -> list[str]:
        if not isinstance(cell, list):
            return [as_caption(cell)]
        if plain(column) in CONVERSATIONS and len(cell) > 1 and "caption" not in self.columns.named:
            raise VidcapError(
                f"the conversation has {len(cell)} answers; "
                f"if each is a caption, say so with {self.columns.example('caption', column)}"
            )
        return [as_caption(item) for item in cell]

    def _split(self, cell: Any) -> str | None:
        split = as_split(cell)
        if split is None and not is_blank(cell):
            raise VidcapError(
                f"the split is '{cell}', not train, val or test; rename it, "
                f"or ignore the column with {self.columns.example('split', 'null')}"
            )
        return split

    def likely_split(self) -> str | None:
        """An unused column that holds splits, whatever it is called."""
        found = []
        for name, values in self._values.items():
            splits = set(map(as_split, values - {""}))
            if len(splits - {None}) > 1 or (splits - {None} and looks_like_split(name)):
                found.append(name)
        if len(found) > 1:
            raise VidcapError(
                f"{self.path}: either of {' and '.join(found)} could be the split; "
                f"name one with {self.columns.example('split')}"
            )
        return found[0] if found else None

    def finish(self, beside: list[str]) -> None:
        """Settle what needs the whole file. `beside` names any parts of it that are not rows."""
        for role, column in self.columns.named.items():
            if column and role not in ("video", "caption") and not self._has(role, column):
                raise VidcapError(f"{self.path}: {self.columns.absent(role, [*self.used, *self.ignored])}")
        self.ignored = [name for name in (*self.ignored, *beside) if name not in self.used]
        self._settle_times()
        self._doubt_ignored_columns()
        self._doubt_captions()

    def _has(self, role: str, column: str) -> bool:
        names = [name for name in self.used if self.used[name] in (role, "times")]
        return any(plain(name).endswith(plain(column)) for name in names)

    def _settle_times(self) -> None:
        """Times mean segments if the user named them, or if some video has several."""
        timed = [name for name, role in self.used.items() if role in ("start", "end", "duration", "times")]
        if not timed:
            return
        spans = self._unread_spans | {(without_suffix(r.id), r.segment) for r in self.records if r.segment}
        are_named = any(self.columns.named.get(role) for role in ("start", "end", "duration"))
        has_several = len({name for name, _ in spans}) < len(spans)
        if are_named or has_several:
            remedy = f"or ignore the times with {self.columns.example('start', 'null')}"
            require(not self._bad_time, f"{self.path}, {self._bad_time}; correct that, {remedy}")
            self._cut()
            return

        self.records = [record._replace(segment=None) if record.segment else record for record in self.records]
        self.used = {name: role for name, role in self.used.items() if name not in timed}
        self.ignored += timed
        if spans and not self._bad_time:
            self.doubts.append(
                f"each video has one span in {' and '.join(timed)}, so it is taken to be cut already, and is used "
                f"whole; to use the spans, pass {self.columns.example('start', timed[0])}, "
                f"or to confirm this, {self.columns.example('start', 'null')}"
            )
            self.columns = replace(self.columns, named={**self.columns.named, "start": None})

    def _cut(self) -> None:
        kept, empty = [], []
        for record in self.records:
            if not record.segment:
                kept.append(record)
                continue
            name = segment_id(without_suffix(record.id), record.segment)
            if record.segment[0] < record.segment[1]:
                kept.append(record._replace(id=name, video=record.video or record.id))
            else:
                empty.append(name)
        if empty:  # large data sets have a few
            message = f"{len(empty):,} segments do not end after their start ({some(empty)})"
            remedy = f"if the column holds lengths, name it with {self.columns.example('duration')}"
            require(len(empty) <= len(kept) / 100, f"{self.path}: {message}; {remedy}")
            self.doubts.append(f"{message}, and are left out")
        self.records = kept

    def _doubt_ignored_columns(self) -> None:
        named, example = self.columns.named, self.columns.example
        roles = set(self.used.values()) | named.keys()

        splits = [name for name in self.ignored if looks_like_split(name)]
        if splits and "split" not in roles:
            self.doubts.append(
                f"{some(splits)} may give the split, but is ignored, as it is not a column of train, val and test; "
                f"add such a column, or confirm this with {example('split', 'null')}"
            )
        times = [name for name in self.ignored if looks_like_time(name)]
        if times and not roles & {"start", "end", "times"}:
            cause = f" ({self._bad_time})" if self._bad_time else ""
            self.doubts.append(
                f"{some(times, 6)} may give times, but each video is used whole{cause}; to use segments, pass "
                f"{example('start')} with `end` or `duration`, or to confirm this, {example('start', 'null')}"
            )
        video = next(name for name, role in self.used.items() if role == "video")
        rivals = [name for name in self.ignored if plain(name) in ID_NAMES and plain(name) not in VAGUE_NAMES]
        if rivals and plain(video) in VAGUE_NAMES and "video" not in named:
            self.doubts.append(f"videos are named by '{video}'; to use another, pass {example('video', rivals[0])}")

    def _doubt_captions(self) -> None:
        sample = [record.caption for record in self.records[:1000] if record.caption]
        is_listed = [re.fullmatch(r"\[[^\[\]]*\]", caption) for caption in sample]
        require(
            not (all(is_listed) and any("," in caption for caption in sample)),
            f"{self.path}: every caption looks like a list without quotes; write them as JSON, or a row each",
        )
        is_word = [caption.isascii() and " " not in caption for caption in sample]
        if all(is_word) and len(sample) > 2 * len({record.id for record in self.records[:1000]}):
            self.doubts.append("every caption is one word; if its lists hold the words of a caption, join them")
