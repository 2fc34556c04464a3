"""A job's record of what it has captioned, from which its output is written.

It is an SQLite file beside the output, so a file's rows are there whole or not at all, and shards can share it.
"""

import csv
import hashlib
import itertools
import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

from vidcap.archive.items import Row
from vidcap.core.files import locked, replacing
from vidcap.errors import VidcapError, require
from vidcap.reports.markup import spreadsheet

FORMAT = 1
SUFFIXES = (".jsonl", ".csv", ".parquet")
ROWS_AT_ONCE = 4096

_TABLES = """
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE IF NOT EXISTS files (video TEXT PRIMARY KEY, stamp TEXT, rows TEXT, timed INTEGER, failed INTEGER);
"""


def ledger_of(output: Path) -> Path:
    """Also refuses an output that no job could write, before a model is loaded."""
    require(output.suffix.lower() in SUFFIXES, f"{output}: the output must end in {', '.join(SUFFIXES)}")
    path = output.with_name(f".{output.name}.vidcap")
    require(
        path.exists() or not output.exists(),
        f"{output}: is there already, without the {path.name} that vidcap keeps beside it; name another output",
    )
    return path


class Ledger:
    def __init__(self, output: Path, database: sqlite3.Connection) -> None:
        self.output, self._database = output, database

    @classmethod
    @contextmanager
    def open(cls, output: Path) -> Iterator[Self]:
        path = ledger_of(output)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(path, timeout=600, isolation_level=None)) as database:
                database.executescript(_TABLES)
                ledger = cls(output, database)
                require(ledger._note("format", FORMAT) <= FORMAT, f"{output}: a newer vidcap wrote it; upgrade")
                yield ledger
        except (sqlite3.Error, OSError) as error:
            raise VidcapError(f"{path}: {error}; what is done is kept, and the same command carries on") from error

    def claim(self, settings: Mapping[str, Any]) -> None:
        """Refuse to add to captions that were made in another way, unless the user has deleted them."""
        with self._locked():
            self._check_output()
            before = self._note("settings", settings)
            changed = [name for name in {*settings, *before} if settings.get(name) != before.get(name)]
            if changed and not (self.output.exists() and self.counts()[0]):
                self._database.execute("DELETE FROM files")
            elif changed:
                raise VidcapError(
                    f"{self.output}: holds captions by another {' and '.join(sorted(changed))}; name another output"
                )
            self._set_notes(format=FORMAT, settings=settings)

    def get(self, video: str, stamp: str) -> list[Row] | None:
        """Its rows, unless the file is new or has changed."""
        found = self._database.execute(
            "SELECT rows FROM files WHERE video = ? AND stamp = ?", (video, stamp)
        ).fetchone()
        return found and json.loads(found[0])

    def put(self, video: str, stamp: str, rows: Sequence[Row]) -> None:
        has = [any(column in row for row in rows) for column in ("start", "error")]
        self._database.execute("REPLACE INTO files VALUES (?, ?, ?, ?, ?)", (video, stamp, json.dumps(rows), *has))

    def counts(self) -> tuple[int, int]:
        """Of the files that have their captions, and of those that failed."""
        total, failed = self._database.execute("SELECT count(*), total(failed) FROM files").fetchone()
        return total - int(failed), int(failed)

    def publish(self) -> None:
        """Write the output anew, in the order of the videos' names. It is never seen half written."""
        with self._locked(), replacing(self.output) as temporary:
            before = self._check_output()
            is_timed, has_failed = self._database.execute("SELECT max(timed), max(failed) FROM files").fetchone()
            columns = [
                "video",
                *["start", "end"] * bool(is_timed),
                "caption",
                "confidence",
                *["error"] * bool(has_failed),
            ]
            files = self._database.execute("SELECT video, rows FROM files ORDER BY video")
            _write(
                ({"video": video} | row for video, rows in files for row in json.loads(rows)),
                columns,
                temporary,
                self.output,
            )
            self._set_notes(written=[before, _hash(temporary)])  # either may be there after a crash

    def _check_output(self) -> str | None:
        found = _hash(self.output) if self.output.exists() else None
        require(
            found is None or found in self._note("written", []),
            f"{self.output}: is not as vidcap wrote it, and would be replaced; move it away, and run this again",
        )
        return found

    def _locked(self) -> Any:
        return locked(self.output.with_name(f".{self.output.name}.lock"), f"another part of the job on {self.output}")

    def _note(self, name: str, default: Any) -> Any:
        found = self._database.execute("SELECT value FROM notes WHERE name = ?", (name,)).fetchone()
        return json.loads(found[0]) if found else default

    def _set_notes(self, **notes: Any) -> None:
        self._database.executemany("REPLACE INTO notes VALUES (?, ?)", [(k, json.dumps(v)) for k, v in notes.items()])


def _hash(path: Path) -> str:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _write(rows: Iterator[dict[str, Any]], columns: list[str], path: Path, like: Path) -> None:
    if like.suffix.lower() == ".parquet":
        return _write_parquet(rows, columns, path)
    with path.open("w", encoding="utf-8", newline="") as file:
        if like.suffix.lower() == ".jsonl":
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
            return
        table = csv.DictWriter(file, columns, lineterminator="\n")
        table.writeheader()
        for row in rows:  # none of which a spreadsheet may take for a formula
            video = row["video"] if spreadsheet(row["video"]) == row["video"] else f"./{row['video']}"
            texts = {name: spreadsheet(row[name]) for name in ("caption", "error") if row.get(name)}
            table.writerow(row | texts | {"video": video})


def _write_parquet(rows: Iterator[dict[str, Any]], columns: list[str], path: Path) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    schema = pa.schema([(name, "double" if name in ("start", "end", "confidence") else "string") for name in columns])
    with parquet.ParquetWriter(path, schema) as writer:
        while some := list(itertools.islice(rows, ROWS_AT_ONCE)):
            writer.write_table(pa.Table.from_pylist(some, schema))
