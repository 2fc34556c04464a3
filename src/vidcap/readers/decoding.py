"""Bytes to text: the one place where users' text files are opened."""

import gzip
import json
import logging
import re
import zipfile
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

import charset_normalizer

from vidcap.errors import VidcapError, require

MAX_BYTES = 1 << 30

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")

log = logging.getLogger(__name__)


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    """The text of a file, with LF line ends. It may be gzipped, or the one JSON or CSV file in a zip archive."""
    require(path.suffix.lower() not in _SPREADSHEETS, f"{path}: vidcap reads no spreadsheets; save it as CSV (UTF-8)")
    try:
        raw = _read_bytes(path, max_bytes)
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise VidcapError(f"{path}: cannot read: {getattr(error, 'strerror', None) or error}") from error

    # One long sample, as a few short ones miss the rare accented word. At a lower threshold, Western text is refused.
    match = charset_normalizer.from_bytes(
        raw, steps=1, chunk_size=1 << 16, threshold=0.15, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None:
        raise VidcapError(f"{path}: not a text file, or cannot tell its text encoding; save it as UTF-8")
    text = str(match).replace("\r\n", "\n").replace("\r", "\n")
    require("\0" not in text, f"{path}: not a text file; it holds NUL bytes")
    require(text.strip(), f"{path}: the file is empty")

    if match.encoding == "cp1252":
        log.warning(
            "%s: reading it as Windows-1252; if %r is garbled, save the file as UTF-8", path, _first_accented(text)
        )
    return text


def _first_accented(text: str) -> str:
    found = re.search(r"[^\0-\x7f]", text)
    start = max(0, found.start() - 15) if found else 0
    return text[start : start + 40]


def content_suffix(path: Path) -> str:
    """`.json` for both `a.json` and `a.json.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _read_bytes(path: Path, max_bytes: int) -> bytes:
    too_large = f"{path}: larger than the limit of {max_bytes >> 20:,} MB"
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            members = [m for m in archive.infolist() if re.fullmatch(r"(?!__MACOSX).*\.(jsonl?|csv)", m.filename)]
            require(len(members) == 1, f"{path}: holds {len(members)} JSON or CSV files; unpack the one you mean")
            require(members[0].file_size <= max_bytes, too_large)
            return archive.read(members[0])

    if path.suffix.lower() == ".gz":
        with gzip.open(path) as file:
            require(file.seek(max_bytes + 1) <= max_bytes, too_large)  # measures it without keeping it
            file.seek(0)
            return file.read()

    require(path.stat().st_size <= max_bytes, too_large)
    return path.read_bytes()


def parse_json(text: str, path: Path) -> Any:
    """One JSON value, or a list of several that follow each other, as in JSON Lines."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            repeated, _ = Counter(key for key, _ in pairs).most_common(1)[0]
            raise VidcapError(f"{path}: the key '{repeated}' is repeated, so one of its values would be lost")
        return mapping

    decoder = json.JSONDecoder(object_pairs_hook=without_repeats)
    next_value = re.compile(r"\S")
    values = []
    try:
        start = next_value.search(text)
        while start:
            value, end = decoder.raw_decode(text, start.start())
            values.append(value)
            start = next_value.search(text, end)
    except ValueError as error:
        raise VidcapError(f"{path}: not valid JSON: {error}") from error
    except RecursionError:
        raise VidcapError(f"{path}: not a caption file; its JSON is nested too deeply") from None
    return values[0] if len(values) == 1 else values
