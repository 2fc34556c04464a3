"""A clip that is stored as a folder of numbered images."""

import re
from pathlib import Path

from vidcap.core.errors import some
from vidcap.video.container import UnreadableVideo

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
_LAST_NUMBER = re.compile("[0-9]+(?=[^0-9]*$)")


def frame_files(folder: Path) -> list[Path]:
    """The images in the order of their numbers. One with no number, such as a thumbnail, is not a frame."""
    try:
        files = [file for file in folder.iterdir() if _is_numbered_image(file)]
    except OSError as error:
        raise UnreadableVideo(folder, f"cannot read: {error.strerror}") from error
    if not files:
        raise UnreadableVideo(folder, "a folder with no numbered images in it")

    series = sorted({_LAST_NUMBER.sub("#", file.name.lower()) for file in files})
    if len(series) > 1:
        raise UnreadableVideo(folder, f"holds several series of images ({some(series)}); keep one in each folder")
    return sorted(files, key=_number)


def _is_numbered_image(file: Path) -> bool:
    return file.suffix.lower() in IMAGE_SUFFIXES and not file.name.startswith(".") and _number(file) >= 0


def _number(file: Path) -> int:
    digits = _LAST_NUMBER.search(file.stem)
    return int(digits[0]) if digits else -1
