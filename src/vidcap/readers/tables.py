"""The rows of a table: separated values under a header, lines of an id and a caption, or Parquet."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vidcap.errors import VidcapError, require, some
from vidcap.readers.cells import as_split
from vidcap.readers.columns import Columns, plain
from vidcap.readers.decoding import MAX_BYTES, content_suffix
from vidcap.readers.ids import without_suffix

Rows = Iterator[tuple[str, dict[str, Any]]]  # where a row stands, and its cells

_SEPARATORS = ",;\t|"


def table_rows(text: str, path: Path, columns: Columns) -> Rows:
    header = find_header(text, columns)
    if header:
        skipped, separator = header
        return _separated_rows(text.split("\n", skipped)[-1], separator, skipped, path)

    first = text.lstrip().partition("\n")[0][:2000]
    cells = [cell.strip(' "') for cell in first.split(max(_SEPARATORS, key=first.count))]
    has_header = any(columns.named.values()) or (len(cells) > 1 and columns.video(cells))
    if has_header or content_suffix(path) == ".csv":
        role = "caption" if columns.video(cells) else "video"
        remedy = f"name the {role}'s column with {columns.example(role)}, or put a header such as `video,caption` first"
        if columns.named.get(role):
            remedy = f"none is '{columns.named[role]}'"
        raise VidcapError(
            f"{path}: no header found with a video and a caption column; its first line has "
            f"{some([repr(cell[:30]) for cell in cells], 12)}; {remedy}"
        )
    return _line_rows(text, path)


def find_header(text: str, columns: Columns) -> tuple[int, str] | None:
    """How many lines, such as a title, stand above the header, and its separator."""
    for skipped, line in enumerate(text[:200_000].split("\n", 20)[:20]):
        for separator in _SEPARATORS:
            names = [cell.strip(' "') for cell in line[:2000].split(separator)]
            try:
                has_caption = bool(columns.captions(names))
            except VidcapError:  # there are several, which reading the rows will say
                has_caption = True
            if has_caption and columns.video(names):
                return skipped, separator
    return None


def _separated_rows(text: str, separator: str, skipped: int, path: Path) -> Rows:
    reader = csv.reader(io.StringIO(text), delimiter=separator, strict=True, skipinitialspace=True)
    try:
        header = [cell.strip() for cell in next(reader)]
        while not header[-1]:
            header.pop()
        names = [plain(cell) for cell in header]
        for column, name in zip(header, names, strict=True):
            require(not name or names.count(name) == 1, f"{path}: the column '{column}' is repeated")

        for cells in reader:
            is_blank = not any(cell.strip() for cell in cells)
            is_header = len(cells) >= len(names) and all(plain(c) == n for c, n in zip(cells, names, strict=False))
            if is_blank or is_header:  # as where two files were joined
                continue
            place = f"line {reader.line_num + skipped}"
            if len(cells) < len(header) or any(cell.strip() for cell in cells[len(header) :]):
                raise VidcapError(
                    f"{path}, {place}: {len(cells)} cells under {len(header)} columns; "
                    f"put quotes around a caption that holds {separator!r}"
                )
            yield place, {column: cell for column, cell in zip(header, cells, strict=False) if column}
    except csv.Error as error:
        raise VidcapError(f"{path}, line {reader.line_num + skipped}: not valid CSV: {error}") from error


def _line_rows(text: str, path: Path) -> Rows:
    """With no header to go by, anything that does not look like an id and a caption is refused."""
    has_tabs = "\t" in text
    remedy = "for other columns or separators, add a header such as `video,caption`"
    rows = with_more_columns = 0
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip() or line.startswith("#"):
            continue
        cells = [cell.strip() for cell in line.strip().split("\t")] if has_tabs else line.split(None, 1)
        if all(re.fullmatch('".*"', cell) for cell in cells):
            cells = [cell[1:-1] for cell in cells]
        if re.fullmatch(r'"[\[{].*"', cells[-1]):
            cells[-1] = cells[-1][1:-1]
        if re.match(r'[\[{]+""\w', cells[-1]):  # JSON, quoted as in CSV
            cells[-1] = cells[-1].replace('""', '"')
        if len(cells) != 2 or not _is_id(cells[0], has_tabs):
            raise VidcapError(f"{path}, line {number}: expected a video's name, a tab and its caption; {remedy}")

        rows += 1
        with_more_columns += not has_tabs and _starts_with_column(cells[1])
        yield f"line {number}", {"video": cells[0], "caption": cells[1]}
    require(not rows or with_more_columns < rows, f"{path}: every caption starts with times or a split; {remedy}")


def _is_id(name: str, has_tabs: bool) -> bool:
    if re.search(r"\.\w+[,;|]", name):
        return False
    if without_suffix(name) != name:
        return True
    return not re.search(r"[\s,;]", name) and (has_tabs or bool(re.search(r"\d", name)))


def _starts_with_column(caption: str) -> bool:
    return bool(re.match(r"\d[\d.:]*[ -]+\d", caption) or as_split(caption.partition(" ")[0]))


def parquet_rows(path: Path) -> Rows:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            # Such a file may hold the videos themselves, as bytes.
            wanted = [c.path for c in file.schema if c.physical_type != "BYTE_ARRAY" or c.logical_type.type != "NONE"]
            size = number = 0
            for batch in file.iter_batches(batch_size=256, columns=wanted):
                size += batch.nbytes
                require(size <= MAX_BYTES, f"{path}: larger than the limit of {MAX_BYTES >> 20:,} MB")
                for row in batch.to_pylist():
                    number += 1
                    yield f"row {number}", row
    except (OSError, pyarrow.ArrowException) as error:
        raise VidcapError(f"{path}: cannot read as Parquet: {str(error).splitlines()[0]}") from error
