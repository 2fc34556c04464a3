"""Caption files of every layout, as one list of records, with an account of how they were read."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from vidcap.errors import VidcapError, require, some
from vidcap.readers import tables
from vidcap.readers.cells import as_caption, as_identifier, as_split, is_blank, leaves, plain
from vidcap.readers.columns import JOINT, Evidence, looks_like_split
from vidcap.readers.decoding import content_suffix, parse_json, read_text
from vidcap.readers.headings import Columns
from vidcap.readers.ids import without_suffix
from vidcap.readers.layouts import CONVERSATIONS, JsonLayout, Row, Rows, flattened, is_json, spread
from vidcap.readers.times import Segment, segment_id
from vidcap.text.markup import without_placeholders

log = logging.getLogger(__name__)


class Record(NamedTuple):
    id: str
    caption: str  # may be empty
    split: str | None = None
    source: str | None = None  # the longer video that the clip was cut from
    video: str | None = None  # the name of its file, where that is not the id
    segment: Segment | None = None  # the part of that file that it is
    category: str | None = None
    prompt: str | None = None  # what the caption answers, in a file that says; empty in a row that does not


def read_records(path: Path, language: str = "en") -> list[Record]:
    return read_caption_file(path, Columns(language=language)).records


def read_caption_file(path: Path, columns: Columns, text: str | None = None) -> "CaptionFile":
    """Read JSON, Parquet, a table, subtitles, or a folder in which each video has its own file of captions."""
    if path.is_dir():
        return CaptionFile(path, lambda: tables.sidecar_rows(path, columns.language), columns)
    if content_suffix(path) == ".parquet":
        return CaptionFile(path, lambda: tables.parquet_rows(path), columns)
    content = read_text(path, columns.language) if text is None else text
    if is_json(content, path):
        layout = JsonLayout(parse_json(content, path), path, columns)
        return CaptionFile(path, layout.rows, columns, layout.beside)
    return CaptionFile(path, lambda: tables.text_rows(content, path, columns), columns)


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


def _as_prompt(cell: object) -> str:
    return without_placeholders(" ".join(str(part) for part in leaves(cell) if not is_blank(part))).strip()


def _sample(rows: Rows) -> list[Row]:
    """The first rows, ever fewer of the later ones, and the first with each set of columns."""
    sample = []
    shapes: set[tuple[str, ...]] = set()
    for index, (_, row) in enumerate(rows):
        is_new = len(shapes) < 100 and tuple(row) not in shapes
        if is_new or index % (1 + index // 300) == 0:
            shapes.add(tuple(row))
            sample.append(flattened(row))
    return sample


class CaptionFile:
    def __init__(
        self, path: Path, rows: Callable[[], Rows], columns: Columns, beside: dict[str, None] | None = None
    ) -> None:
        """`rows` is read twice, to choose the columns and then by them. `beside` names parts that are not rows."""
        self.path, self.columns = path, columns
        self.records: list[Record] = []
        self.spans: dict[str, Segment] = {}  # where each video has one, so that its file may be cut to it already
        kept = _english_rows if not any(columns.named.values()) and _is_msvd_corpus(rows()) else iter
        try:
            self._evidence = Evidence(_sample(kept(rows())), columns)
            require(self._evidence.rows, f"{path}: holds no captions")
            self._choose(list(beside or ()))
            self._read(kept(rows()))
        except RecursionError:
            raise VidcapError(f"{path}: not a caption file; it is nested too deeply") from None
        if self.choice.times:
            self._settle_times()

    def account(self) -> str:
        used = ", ".join(role if plain(name) == role else f"{name} ({role})" for name, role in self._used.items())
        return f"{self.path}: columns used: {used}; ignored: {some(self._ignored, 12) or 'none'}"

    def check_split(self) -> None:
        """Refuse to train on every clip where the file seems to hold some out, in a way that cannot be read."""
        for name in [] if self.choice.split or "split" in self.columns.named else self._ignored:
            count = len(set(map(str, self._evidence.values.get(name, (0, 1)))))
            require(
                not (looks_like_split(name) and 2 <= count <= 10),
                f"{self.path}: '{name}' seems to give the split, but is not a column of train, val and test; "
                f"add such a column, or ignore it with {self.columns.example('split', 'null')}",
            )

    def _choose(self, beside: list[str]) -> None:
        try:
            self.choice = self._evidence.choose()
        except VidcapError as error:
            raise VidcapError(f"{self.path}: {error}") from None
        self._used = self.choice.roles()
        self._ignored = [name for name in (*self._evidence.names, *beside) if name not in self._used]

    def _read(self, rows: Rows) -> None:
        for place, row in rows:
            try:
                flat = flattened(row)
                for cells in [row] if flat is row else spread(flat, self.choice.captions[0]):
                    self._add(cells)
            except VidcapError as error:
                raise VidcapError(f"{self.path}, {place}: {error}") from None

    def _add(self, row: Row) -> None:
        choice = self.choice
        videos = leaves(row[choice.video] if choice.video in row else row.get(self.columns.video(list(row)) or ""))
        name = as_identifier(videos[0]) if len(videos) == 1 else ""
        if not name:
            fault = f"{len(videos)} videos for one caption" if len(videos) > 1 else "no video id"
            raise VidcapError(f"{fault} in the column '{choice.video}'")
        split = self._split(row.get(choice.split)) if choice.split else None
        source = next(filter(None, map(as_identifier, map(row.get, choice.sources))), None)
        file = as_identifier(row.get(choice.file)) or None if choice.file else None
        category = as_identifier(row.get(choice.category)) or None if choice.category else None
        prompt = _as_prompt(row.get(choice.prompt)) if choice.prompt else None

        captions = [text for column in choice.captions if column in row for text in self._captions(column, row[column])]
        for caption, segment in zip(captions or [""], self._segments(row, len(captions) or 1), strict=True):
            for part in JOINT.split(caption) if choice.are_joined else (caption,):
                self.records.append(Record(name, part, split, source, file, segment, category, prompt))

    def _captions(self, column: str, cell: object) -> list[str]:
        texts = leaves(cell)
        if len(texts) > 1 and plain(column) in CONVERSATIONS and "caption" not in self.columns.named:
            raise VidcapError(
                f"the conversation has {len(texts)} answers; "
                f"if each is a caption, say so with {self.columns.example('caption', column)}"
            )
        return [as_caption(text) for text in texts]

    def _segments(self, row: Row, count: int) -> list[Segment | None]:
        try:
            return self.choice.times.segments(row, count) if self.choice.times else [None] * count
        except VidcapError as error:
            remedy = f"correct that, or ignore the times with {self.columns.example('start', 'null')}"
            raise VidcapError(f"{error}; {remedy}") from None

    def _split(self, cell: object) -> str | None:
        split = as_split(cell)
        if split is None and not is_blank(cell):
            raise VidcapError(
                f"the split is '{cell}', not train, val or test; rename it, "
                f"or ignore the column with {self.columns.example('split', 'null')}"
            )
        return split

    def _settle_times(self) -> None:
        """Each span is a clip of its own if the user named the times, or if some video has several."""
        spans = {(without_suffix(record.id), record.segment) for record in self.records if record.segment}
        are_named = any(self.columns.named.get(role) for role in ("start", "end", "duration"))
        if not are_named and len(dict(spans)) == len(spans):
            self.spans = {record.id: record.segment for record in self.records if record.segment}
            self.records = [record._replace(segment=None) for record in self.records]
            return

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
            message = f"{self.path}: {len(empty):,} segments do not end after their start ({some(empty)})"
            remedy = f"if the column holds lengths, name it with {self.columns.example('duration')}"
            require(len(empty) <= len(kept) / 100, f"{message}; {remedy}")
            log.warning("%s, and are left out", message)
        self.records = kept
