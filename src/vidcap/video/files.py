"""Finding video files."""

import os
import unicodedata
from collections import defaultdict
from pathlib import Path

from vidcap.annotations.ids import VIDEO_SUFFIXES, without_suffix
from vidcap.core.errors import require, some


def find_videos(folder: Path) -> list[Path]:
    """The video files under a folder, following links and leaving out hidden files."""
    videos, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        folders[:] = [] if real in seen else sorted(name for name in folders if not name.startswith("."))
        if real not in seen:
            seen.add(real)
            files = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
            videos += [file for file in files if file.suffix.lower() in VIDEO_SUFFIXES and file.is_file()]
    return videos


class VideoIndex:
    """Looks videos up by name or by path below a folder, with or without the suffix."""

    def __init__(self, *folders: Path) -> None:
        self._paths: dict[str, list[Path]] = defaultdict(list)
        self._names: dict[str, list[Path]] = defaultdict(list)
        for folder in folders:
            for video in find_videos(folder):
                path = unicodedata.normalize("NFC", video.relative_to(folder).as_posix())
                name = path.rpartition("/")[2]
                for index, key in ((self._paths, path), (self._names, name)):
                    index[key].append(video)
                    index[without_suffix(key)].append(video)

    def __bool__(self) -> bool:
        return bool(self._paths)

    def names(self) -> set[str]:
        return {without_suffix(name) for name in self._names}

    def find(self, *names: str) -> Path | None:
        for name in names:
            path = name.replace("\\", "/").removeprefix("./")
            parts = path.split("/")
            # The listed path may start above our folder, as in videos/cat.mp4.
            tails = ("/".join(parts[start:]) for start in range(len(parts)))
            matches = next(filter(None, map(self._paths.get, tails)), None) or self._names.get(path)
            if matches:
                require(len(matches) == 1, f"the clip '{name}' could be any of {some([str(m) for m in matches])}")
                return matches[0]
        return None
