"""Bytes to text: the one place where users' text files are opened."""

import codecs
import itertools
import json
import logging
import re
import zipfile
from pathlib import Path
from typing import Any

from vidcap.core.errors import VidcapError, require

MAX_BYTES = 1 << 30

log = logging.getLogger(__name__)

_MARKS = (  # UTF-32's mark begins with UTF-16's, so it is tried first
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    """The text of a file, or of the one JSON or CSV file in a zip archive, with LF line ends."""
    try:
        raw = _read_bytes(path, max_bytes)
    except (OSError, zipfile.BadZipFile) as error:
        raise VidcapError(f"{path}: cannot read: {getattr(error, 'strerror', None) or error}") from error
    try:
        text = _decode(raw, path)
    except UnicodeError as error:
        raise VidcapError(f"{path}: cannot tell its text encoding; save it as UTF-8") from error
    require("\0" not in text, f"{path}: not a text file; it holds NUL bytes")
    require(text.strip(), f"{path}: the file is empty")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_bytes(path: Path, max_bytes: int) -> bytes:
    too_large = f"{path}: larger than the limit of {max_bytes >> 20:,} MB"
    if path.suffix.lower() != ".zip":
        require(path.stat().st_size <= max_bytes, too_large)
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        members = [m for m in archive.infolist() if re.fullmatch(r"(?!__MACOSX).*\.(jsonl?|csv)", m.filename)]
        require(len(members) == 1, f"{path}: holds {len(members)} JSON or CSV files; unpack the one you mean")
        require(members[0].file_size <= max_bytes, too_large)
        return archive.read(members[0])


def _decode(raw: bytes, path: Path) -> str:
    for mark, encoding in _MARKS:
        if raw.startswith(mark):
            return raw.decode(encoding)
    head = raw[:200]
    for offset, encoding in ((1, "utf-16-le"), (0, "utf-16-be")):
        if head[offset::2].count(0) > len(head) / 4 and 0 not in head[1 - offset : 20 : 2]:
            return raw.decode(encoding)
    try:
        return raw.decode("utf-8")
    except UnicodeDecodeError:
        # Western text has lone accented letters. Runs of high bytes are GBK, Big5, Cyrillic or damaged
        # UTF-8, all of which Windows-1252 would garble without complaint.
        if re.search(rb"[\x80-\xff]{4}|[\xc2\xc3][\x80-\xbf]|\xe2\x80", raw):
            raise
    text = raw.decode("cp1252")
    log.warning("%s is not UTF-8; reading it as Windows-1252", path)
    return text


def parse_json(text: str, path: Path) -> Any:
    """One JSON value, or a list of several that follow each other, as in JSON Lines."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            keys = sorted(key for key, _ in pairs)
            repeated = next(a for a, b in itertools.pairwise(keys) if a == b)
            raise VidcapError(f"{path}: the key '{repeated}' is repeated, so one of its values would be lost")
        return mapping

    decoder, blank = json.JSONDecoder(object_pairs_hook=without_repeats), re.compile(r"\s*")
    values, position = [], len(text) - len(text.lstrip())
    try:
        while position < len(text):
            value, position = decoder.raw_decode(text, position)
            values.append(value)
            position = blank.match(text, position).end()  # type: ignore[union-attr]
    except ValueError as error:
        raise VidcapError(f"{path}: not valid JSON: {error}") from error
    except RecursionError:
        raise VidcapError(f"{path}: not a caption file; its JSON is nested too deeply") from None
    return values[0] if len(values) == 1 else values
