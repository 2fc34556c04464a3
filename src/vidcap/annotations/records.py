"""Caption files of every layout, as one list of records."""

import csv
import functools
import io
import re
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from vidcap.annotations.decoding import parse_json, read_text
from vidcap.annotations.ids import without_suffix
from vidcap.core.errors import VidcapError, require

MAX_CAPTION_CHARACTERS = 5000

# Column names, without case, spaces or punctuation. Of several id columns, the first listed here wins.
_ID_COLUMNS = (
    *("videoid", "video", "videoname", "videofile", "videopath", "clipid", "clip", "clipname", "imageid"),
    *("filename", "file", "filepath", "path", "id", "name"),
)
_CAPTION_COLUMN = re.compile(r"(caption|sentence|description|text|prediction|reference)(s|\d*)")
_VATEX_COLUMNS = {"en": "encap", "zh": "chcap"}
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class Record(NamedTuple):
    id: str
    caption: str  # may be empty
    split: str | None = None
    source: str | None = None  # the longer video that the clip was cut from


def read_records(path: Path, language: str = "en") -> list[Record]:
    return parse_records(read_text(path), path, language)


def parse_records(text: str, path: Path, language: str = "en") -> list[Record]:
    """Read JSON, JSON Lines, a table with a header, or lines of `<id> <caption>`."""
    if is_json(text, path):
        rows = _json_rows(parse_json(text, path), path)
    else:
        rows = table_rows(text, path) or _line_rows(text, path)
    records = [record for place, row in rows for record in _records(row, f"{path}, {place}", language)]
    require(records, f"{path}: holds no captions")
    return records


def is_json(text: str, path: Path) -> bool:
    return path.suffix.lower() in (".json", ".jsonl") or bool(re.match(r'\s*(\[\s*)?\{\s*"', text))


@functools.lru_cache(maxsize=256)
def _plain(column: str) -> str:
    return re.sub(r"[\W_]", "", column.lower())


Rows = Iterator[tuple[str, Mapping[str, Any]]]  # where a row stands, and its cells


def _json_rows(value: Any, path: Path) -> Rows:
    videos = {}
    if isinstance(value, dict):
        if isinstance(value.get("sentences"), list) and isinstance(value.get("videos"), list):  # MSR-VTT
            videos = {v.get("video_id"): v for v in value["videos"] if isinstance(v, dict)}
            value = value["sentences"]
        elif isinstance(value.get("annotations"), list):  # COCO
            value = value["annotations"]
        elif any(_plain(key) in _ID_COLUMNS for key in value):  # JSON Lines with one line
            value = [value]
        elif len(value) == 1 and _is_row_list(only := next(iter(value.values()))):  # {"data": [...]}
            value = only
        else:
            value = [{"id": key, "caption": captions} for key, captions in value.items()]
    require(isinstance(value, list), f"{path}: expected a list of objects, each with a video and a caption")
    for number, row in enumerate(value, 1):
        require(isinstance(row, dict), f"{path}, entry {number}: expected an object with a video and a caption")
        video = videos.get(row.get("video_id")) if videos else None
        yield (f"entry {number}", {**row, "split": video.get("split"), "url": video.get("url")} if video else row)


def _is_row_list(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and any(_plain(key) in _ID_COLUMNS for key in first)


def table_rows(text: str, path: Path) -> Rows | None:
    """The rows under the header, which may follow a title. None when no line looks like a header."""
    start = 0
    for skipped, line in enumerate(text.split("\n", 20)[:20]):
        for separator in ",;\t|":
            names = [_plain(cell) for cell in line[:2000].split(separator)]
            if set(names) & set(_ID_COLUMNS) and any(map(_CAPTION_COLUMN.fullmatch, names)):
                return _cells(text[start:], separator, skipped, path)
        start += len(line) + 1
    return None


def _cells(text: str, separator: str, skipped: int, path: Path) -> Rows:
    reader = csv.reader(io.StringIO(text), delimiter=separator, strict=True, skipinitialspace=True)
    try:
        header = [_plain(cell) for cell in next(reader)]
        while not header[-1]:
            header.pop()
        repeated = [name for name in header if name and header.count(name) > 1]
        require(not repeated, f"{path}: the column '{''.join(repeated[:1])}' is repeated")
        for cells in reader:
            place = f"line {reader.line_num + skipped}"
            if not any(cell.strip() for cell in cells) or [_plain(c) for c in cells[: len(header)]] == header:
                continue
            require(
                len(cells) >= len(header) and not any(cell.strip() for cell in cells[len(header) :]),
                f"{path}, {place}: {len(cells)} cells under {len(header)} columns; "
                f"put quotes around a caption that holds {separator!r}",
            )
            yield place, dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise VidcapError(f"{path}, line {reader.line_num + skipped}: not valid CSV: {error}") from error


def _line_rows(text: str, path: Path) -> Rows:
    """With no header to go by, anything that does not look like an id and a caption is refused."""
    require(
        path.suffix.lower() != ".csv",
        f"{path}: no header found with a video and a caption column; put one first, as in `video,caption`",
    )
    tabs = "\t" in text
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and not line.startswith("#"):
            cells = [cell.strip() for cell in line.strip().split("\t")] if tabs else line.split(None, 1)
            name, *captions = [cell[1:-1] for cell in cells] if all(re.fullmatch('".*"', c) for c in cells) else cells
            is_id = without_suffix(name) != name or (
                not re.search(r"[\s,;]", name) and (tabs or re.search(r"\d", name))
            )
            require(
                is_id and len(captions) == 1 and not re.search(r"\.\w+[,;]", name),
                f"{path}, line {number}: expected a video's name, a tab and its caption; "
                "for other columns or separators, add a header such as `video,caption`",
            )
            yield f"line {number}", {"id": name, "caption": captions[0]}


def _records(cells: Mapping[str, Any], place: str, language: str) -> Iterator[Record]:
    row = {_plain(key): value for key, value in cells.items()}
    name = next((_identifier(row[column]) for column in _ID_COLUMNS if column in row), "")
    require(name, f"{place}: no video id; expected a column such as `video` or `image_id`")
    source = _identifier(row.get("url") or row.get("sourcevideo")) or None
    if {"videoid", "start", "end", "language"} <= row.keys():  # the MSVD corpus
        if str(row["language"]).strip().lower() != "english":
            return
        name = "_".join((name, _identifier(row["start"]), _identifier(row["end"])))
    split = _identifier(row.get("split")).lower()
    require(not split or split in _SPLITS, f"{place}: the split is '{split}', not train, val or test")
    columns = [c for c in row if _CAPTION_COLUMN.fullmatch(c) or c == _VATEX_COLUMNS[language]]
    require(columns, f"{place}: no caption; expected a column `caption` (or `{_VATEX_COLUMNS[language]}`)")
    kinds = {re.sub(r"s?\d*$", "", column) for column in columns}
    if len(kinds) > 1:
        require("caption" in kinds, f"{place}: either of {' and '.join(columns)} could be the caption; rename one")
        columns = [column for column in columns if column.startswith("caption")]
    for column in columns:
        for caption in row[column] if isinstance(row[column], list) else [row[column]]:
            yield Record(name, _caption(caption, place), _SPLITS.get(split), source)


def _identifier(value: Any) -> str:
    """An id as text. Spreadsheets and pandas turn 7 into 7.0."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return ""
    return re.sub(r"^(\d+)\.0$", r"\1", unicodedata.normalize("NFC", str(value)).strip())


def _caption(value: Any, place: str) -> str:
    if isinstance(value, dict) and "caption" in value:
        value = value["caption"]
    if value is None:
        return ""
    if not isinstance(value, str):
        raise VidcapError(f"{place}: the caption is {str(value)[:40]}, which is not text")
    require(
        len(value) <= MAX_CAPTION_CHARACTERS,
        f"{place}: a caption of {len(value):,} characters is over the limit of {MAX_CAPTION_CHARACTERS:,}",
    )
    value = re.sub(r"\x1b\[[\d;]*m|[\0-\x08\x0e-\x1b\x7f]", "", value)  # terminal colours and control characters
    return " ".join(unicodedata.normalize("NFC", value).encode(errors="replace").decode().split())
