"""What a job is to caption: the videos of folders, lists of files and caption files."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict

from vidcap.errors import require
from vidcap.readers.decoding import content_suffix, read_text
from vidcap.readers.headings import Columns
from vidcap.readers.records import read_caption_file
from vidcap.readers.videos import VideoIndex, find_videos
from vidcap.video.segments import Segment

_CAPTION_FILES = (".csv", ".tsv", ".json", ".jsonl", ".parquet")
_LISTS = (".txt", ".lst", ".list")


class Item(NamedTuple):
    path: Path
    segments: tuple[Segment, ...] = ()  # those that a caption file names; none for the whole video


class Row(TypedDict):
    """What is said of a video, or of a span of it. Where that failed, there is an `error` and no caption."""

    start: NotRequired[float]
    end: NotRequired[float]
    caption: str | None
    confidence: float | None
    error: NotRequired[str]


def find_items(sources: Iterable[str | os.PathLike[str]]) -> Iterator[Item]:
    """One folder's names at a time, so that memory does not grow with an archive."""
    paths = [Path(source).expanduser() for source in sources]
    for path in paths:
        require(path.exists(), f"{path}: no such video or folder")
    for path in paths:
        is_empty = True
        for item in _items_of(path):
            is_empty = False
            yield item
        require(not is_empty, f"{path}: holds no videos")


def _items_of(path: Path) -> Iterable[Item]:
    if path.is_dir():
        return map(Item, find_videos(path))
    if content_suffix(path) in _LISTS:
        return (Item(_listed(line.strip(), path)) for line in read_text(path).splitlines() if line.strip())
    return _of_caption_file(path) if content_suffix(path) in _CAPTION_FILES else [Item(path)]


def _listed(name: str, listing: Path) -> Path:
    """Beside the list, or else from the working directory, as `find > list.txt` writes it."""
    beside = listing.parent / name
    return Path(name) if not os.path.exists(beside) and os.path.exists(name) else beside


def _of_caption_file(path: Path) -> list[Item]:
    videos = VideoIndex(path.parent)
    records = read_caption_file(path, Columns(option="--columns", clips=videos)).records
    files = videos.resolve(record.video or record.id for record in records)
    segments: dict[Path, set[Segment]] = {}
    for record in records:
        name = record.video or record.id
        segments.setdefault(files.get(name) or _listed(name, path), set()).update(filter(None, [record.segment]))
    return [Item(video, tuple(sorted(spans))) for video, spans in segments.items()]
