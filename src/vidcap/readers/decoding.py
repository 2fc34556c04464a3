"""Bytes to text: the one place where users' text files are opened."""

import gzip
import json
import re
import zipfile
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

import chardet

from vidcap.errors import VidcapError, require

MAX_BYTES = 1 << 30

_UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_CODE_PAGES = {  # in which Windows saves each language. Any other has cp1252
    "cp1250": "bs cs hr hu pl ro sk sl sq sr",
    "cp1251": "be bg kk mk ru sr uk",
    "cp1253": "el",
    "cp1254": "az tr",
    "cp1255": "he",
    "cp1256": "ar fa ur",
    "cp1257": "et lt lv",
    "cp1258": "vi",
    "cp874": "th",
    "cp932": "ja",
    "cp949": "ko",
    "gb18030": "zh",
    "big5hkscs": "zh",
}
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


def read_text(path: Path, language: str = "en", max_bytes: int = MAX_BYTES, may_be_empty: bool = False) -> str:
    """The text of a file, with LF line ends. It may be gzipped, or the one JSON or CSV file in a zip archive."""
    require(path.suffix.lower() not in _SPREADSHEETS, f"{path}: vidcap reads no spreadsheets; save it as CSV (UTF-8)")
    require(content_suffix(path) not in (".tar", ".tgz"), f"{path}: is an archive; unpack it, and name its folder")
    pages = [page for page, codes in _CODE_PAGES.items() if re.split("[-_]", language)[0] in codes.split()]
    try:
        raw = _read_bytes(path, max_bytes)
        encodings = _UNICODE + (pages or ["cp1252"])
        found = chardet.detect(raw, max_bytes=len(raw) + 1, include_encodings=encodings, no_match_encoding=None)
        text = raw.decode(found["encoding"] or "utf-8").replace("\r\n", "\n").replace("\r", "\n")
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise VidcapError(f"{path}: cannot read: {getattr(error, 'strerror', None) or error}") from error
    except UnicodeError:
        raise VidcapError(f"{path}: not a text file, or in no encoding of '{language}'; save it as UTF-8") from None
    require("\0" not in text, f"{path}: not a text file; it holds NUL bytes")
    require(text.strip() or may_be_empty, f"{path}: the file is empty")
    return text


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
