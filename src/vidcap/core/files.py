"""Writing files so that a crash leaves the old one or the new one, and hashing what is in them."""

import hashlib
import json
import logging
import os
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from vidcap.core.errors import VidcapError
from vidcap.core.paths import cache_dir

PARTIAL = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` once the block has succeeded."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise VidcapError(f"{path}: cannot write: {error.strerror or error}") from error


@contextmanager
def locked(path: Path, waiting_for: str) -> Iterator[None]:
    lock = FileLock(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            logging.getLogger(__name__).info("Waiting for %s", waiting_for)
            lock.acquire()
    except OSError as error:
        raise VidcapError(f"{path}: cannot write: {error.strerror}") from error
    try:
        yield
    finally:
        lock.release()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_own_json(path: Path) -> Any:
    """Read a file that vidcap wrote. Users' files go through `vidcap.annotations`."""
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise VidcapError(f"{path}: cannot read: {getattr(error, 'strerror', None) or error}") from error


def digest(value: Any) -> str:
    """A hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def digest_files(paths: Iterable[Path]) -> dict[Path, str]:
    """Hashes of the files' contents. A file is read again only when its size or times have changed."""
    by_folder = defaultdict(list)
    for path in paths:
        by_folder[path.parent].append(path)
    digests = {}
    for folder, members in by_folder.items():
        memo_path = cache_dir() / "digests" / f"{digest(str(folder.absolute()))}.json"
        memo = read_own_json(memo_path) if memo_path.exists() else {}
        changed = False
        for path in members:
            try:
                stat = path.stat()
                stamp = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
                if memo.get(path.name, [None])[0] != stamp:
                    with path.open("rb") as content:
                        memo[path.name] = [stamp, hashlib.file_digest(content, "sha256").hexdigest()[:32]]
                    changed = True
            except OSError as error:
                raise VidcapError(f"{path}: cannot read: {error.strerror}") from error
            digests[path] = memo[path.name][1]
        if changed:
            write_text(memo_path, json.dumps(memo))
    return digests
