"""Frames spread evenly over a clip: a video file, a segment of one, or a folder of images."""

import re
from array import array
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageSequence

from vidcap.core.files import is_animated_webp
from vidcap.errors import some
from vidcap.video.container import MAX_SIDE, PacketDecoder, UnreadableVideo, first_frame, open_video, packets_of
from vidcap.video.pictures import Display, Picture
from vidcap.video.segments import OVERRUN, Segment, read_segment
from vidcap.video.skipping import has_exact_times, read_by_skipping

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


__all__ = ["MAX_SIDE", "Frames", "Segment", "UnreadableVideo", "read_frames"]

Frames = NDArray[np.uint8]  # (N, height, width, RGB)


def read_frames(path: Path, count: int, segment: Segment | None = None) -> Frames:
    """The upright frames on screen at the middles of `count` equal parts of the clip.

    `segment` is a start and an end in seconds, where the clip is only a part of the file.
    """
    if path.is_dir():
        if segment is not None:
            raise UnreadableVideo(path, "a folder of images has no times, so a segment cannot be cut from it")
        return np.stack(_read_folder(path, count))
    if is_animated_webp(path):
        return np.stack(_read_animation(path, count, segment))
    if segment is not None:
        return np.stack(read_segment(path, count, segment))
    return np.stack(_read_file(path, count))


def _read_file(path: Path, count: int) -> list[Picture]:
    """Headers are not trusted for length.

    Packet times give a first answer without decoding, and the decoded frames' own times replace them if the two
    counts differ.
    """
    packet_times, keyframes, end = array("d"), array("q"), -np.inf
    with open_video(path) as (container, stream):
        may_skip = has_exact_times(container, stream)
        for packet in packets_of(container, stream):
            if packet.size and not packet.is_discard:
                if packet.is_keyframe:
                    keyframes.append(len(packet_times))
                packet_times.append(np.nan if packet.pts is None else packet.pts)
                end = max(end, packet_times[-1] + (packet.duration or 0))

    wanted = _choose(packet_times, end, count)
    if may_skip and (found := read_by_skipping(path, np.asarray(packet_times), np.asarray(keyframes), wanted)):
        return found
    decoder = PacketDecoder(path)
    pictures, frame_times = _decode(decoder, wanted)
    decoder.report_damage()
    if len(frame_times) != len(packet_times):
        pictures, _ = _decode(PacketDecoder(path), _choose(frame_times, end, count))
    return pictures


def _decode(decoder: PacketDecoder, wanted: list[int]) -> tuple[list[Picture], array]:
    """The wanted frames that exist, and the time of every frame."""
    indices = set(wanted)
    kept: dict[int, Picture] = {}
    times = array("d")
    with open_video(decoder.path) as (container, stream):
        for index, frame in enumerate(decoder.frames(stream, packets_of(container, stream))):
            times.append(np.nan if frame.pts is None else frame.pts)
            if index == 0:
                display = Display.of(frame, stream.sample_aspect_ratio)
            if index in indices:
                kept[index] = display.show(frame)

    if not times:
        raise UnreadableVideo(decoder.path, "no frame can be decoded")
    return [kept[index] for index in wanted if index in kept], times


def _choose(timestamps: array, end: float, count: int) -> list[int]:
    """By time where the frame rate varies or the last frame is held until `end`, and otherwise by number."""
    times = np.sort(np.asarray(timestamps))  # h264 in avi has them out of order
    if len(times) < 2 or not np.isfinite(times).all():
        return _middles(len(times), count)

    step = (times[-1] - times[0]) / (len(times) - 1)
    is_held = end - times[-1] > 2.5 * step
    if not is_held and np.abs(times - np.linspace(times[0], times[-1], len(times))).max() <= 1.5 * step:
        return _middles(len(times), count)
    return _on_screen(times, times[0], end if end - times[-1] > step else 2 * times[-1] - times[-2], count)


def _on_screen(times: NDArray[np.float64], start: float, end: float, count: int) -> list[int]:
    middles = start + (np.arange(count) + 0.5) * (end - start) / count
    return (np.searchsorted(times, middles, "right") - 1).tolist()


def _read_animation(path: Path, count: int, segment: Segment | None) -> list[Picture]:
    """FFmpeg cannot decode animated WebP, and Pillow can."""
    times = _animation_times(path)
    start, end = segment or (0, times[-1])
    if end - times[-1] > max(OVERRUN, (end - start) / 2) or start >= times[-1]:
        raise UnreadableVideo(path, f"ends at {times[-1]:g} s, so most of {start:g} s to {end:g} s is missing")
    pictures = []
    with Image.open(path) as image:
        for index in _on_screen(times, start, min(end, times[-1]), count):
            image.seek(index)
            frame = av.VideoFrame.from_ndarray(np.asarray(image.convert("RGBA")), format="rgba")
            pictures.append(Display.of(frame).show(frame))
    return pictures


def _animation_times(path: Path) -> NDArray[np.float64]:
    """When each frame appears, and last when the animation ends."""
    milliseconds = [0]
    try:
        with Image.open(path) as image:
            if max(image.size) > MAX_SIDE:
                raise UnreadableVideo(path, f"{image.width}x{image.height} is over the limit of {MAX_SIDE} a side")
            for frame in ImageSequence.Iterator(image):
                frame.load()
                milliseconds.append(frame.info.get("duration") or 100)  # as browsers show a frame of no length
    except (OSError, Image.DecompressionBombError) as error:
        raise UnreadableVideo(path, f"cannot read as animated WebP: {error}") from error
    return np.cumsum(milliseconds) / 1000


def _middles(total: int, count: int) -> list[int]:
    return [(2 * part + 1) * total // (2 * count) for part in range(count)]


def _read_folder(folder: Path, count: int) -> list[Picture]:
    """All are shown at the size of the first."""
    files = frame_files(folder)
    pictures: list[Picture] = []
    for index in _middles(len(files), count):
        frame = first_frame(files[index])
        display = Display.of(frame)
        if pictures:
            height, width = pictures[0].shape[:2]
            if display.transposed:
                height, width = width, height
            display = replace(display, width=width, height=height)
        pictures.append(display.show(frame))
    return pictures


def declared_timing(path: Path) -> tuple[float, float]:
    """Its seconds and frames a second, by its header, which is quick and may be wrong. 0 s if that does not say."""
    try:
        with open_video(path) as (container, stream):
            return (container.duration or 0) / av.time_base, float(stream.average_rate or stream.guessed_rate or 25)
    except UnreadableVideo:
        return 0.0, 25.0


def declared_seconds(path: Path, segment: Segment | None = None) -> float:
    """Of a clip. 0 for one that has no times."""
    if segment:
        return segment[1] - segment[0]
    return declared_timing(path)[0] if path.is_file() else 0.0


def seconds(path: Path) -> float:
    """When its last picture ends, which the sound may outlast."""
    if path.is_dir():
        raise UnreadableVideo(path, "a folder of images has no times, so it cannot be described over time")
    if is_animated_webp(path):
        return float(_animation_times(path)[-1])
    with open_video(path) as (container, stream):
        tick, usual = float(stream.time_base or 0), 1 / float(stream.guessed_rate or 25)
        origin, end = (container.start_time or 0) / av.time_base, 0.0
        for packet in packets_of(container, stream):
            time = packet.dts if packet.pts is None else packet.pts
            if packet.size and not packet.is_discard:
                appears = end if time is None else time * tick - origin
                end = max(end, appears + ((packet.duration or 0) * tick or usual))
    if not end:
        raise UnreadableVideo(path, "no frame can be decoded")
    return end


def windows(length: float, every: float) -> list[Segment]:
    """A last one of under half the others' length joins the one before."""
    count = max(1, int(length / every + 0.5))
    return [(index * every, length if index == count - 1 else (index + 1) * every) for index in range(count)]
