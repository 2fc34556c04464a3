"""Frames spread evenly over a video file."""

import struct
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream
from numpy.typing import NDArray

from vidcap.core.errors import VidcapError

MAX_SIDE = 8192  # larger frames are refused
WORKING_SIDE = 1280  # larger frames are shrunk as they are decoded, to bound memory

# Before version 19, PyAV refuses a file whose title is not UTF-8 unless it is told otherwise.
_LENIENT: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}

Frames = NDArray[np.uint8]  # (N, height, width, RGB)


class UnreadableVideo(VidcapError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path}: {cause}")


def read_frames(path: Path, count: int) -> Frames:
    """The upright frames on screen at the middles of `count` equal parts of the video.

    Headers are not trusted for length. Packet times give a first answer without decoding, and the decoded
    frames' own times replace them if the two counts differ.
    """
    with _open(path) as (container, stream):
        packets = (p for p in container.demux(stream) if p.size and not p.is_discard)
        times = array("d", (np.nan if p.pts is None else p.pts for p in packets))
    frames, decoded = _decode(path, _choose(times, count))
    if len(decoded) != len(times):
        frames, _ = _decode(path, _choose(decoded, count))
    return np.stack(frames)


def _choose(timestamps: array, count: int) -> list[int]:
    total = len(timestamps)
    times = np.sort(np.asarray(timestamps))  # h264 in avi has them out of order
    if total > 2 and np.isfinite(times).all():
        steady = np.linspace(times[0], times[-1], total)
        if np.abs(times - steady).max() > 1.5 * (steady[1] - steady[0]):
            duration = times[-1] - times[0] + (times[-1] - times[-2])
            middles = times[0] + (np.arange(count) + 0.5) * duration / count
            return (np.searchsorted(times, middles, "right") - 1).tolist()
    return [(2 * part + 1) * total // (2 * count) for part in range(count)]


def _decode(path: Path, wanted: list[int]) -> tuple[list[Frames], array]:
    """The wanted frames that exist, and the time of every frame."""
    kept: dict[int, Frames] = {}
    times, indices, size = array("d"), set(wanted), None
    with _open(path) as (container, stream):
        for index, frame in enumerate(container.decode(stream)):
            times.append(np.nan if frame.pts is None else frame.pts)
            if size is None:
                shrink = min(1.0, WORKING_SIDE / max(frame.width, frame.height))
                size = max(1, round(frame.width * shrink)), max(1, round(frame.height * shrink))
                turns = round(frame.rotation / 90)
            if index in indices:
                kept[index] = np.rot90(frame.to_ndarray(format="rgb24", width=size[0], height=size[1]), turns)
    if not times:
        raise UnreadableVideo(path, "no frame can be decoded")
    return [kept[index] for index in wanted if index in kept], times


@contextmanager
def _open(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    try:
        size = path.stat().st_size
        if size == 0:
            raise UnreadableVideo(path, "the file is empty")
        if (declared := _declared_size(path, size)) > size + 8:
            raise UnreadableVideo(path, f"truncated: it has {size:,} of at least {declared:,} bytes")
        # An absolute path cannot be taken for a protocol, and the whitelist keeps playlists off the network.
        options = {"protocol_whitelist": "file", "max_pixels": str(MAX_SIDE**2)}
        with av.open(str(path.absolute()), options=options, **_LENIENT) as container:
            streams = [s for s in container.streams.video if not s.disposition & s.disposition.attached_pic]
            if not streams or container.format.name == "tty":
                raise UnreadableVideo(path, "no video stream" + ", only audio" * bool(container.streams.audio))
            stream = streams[0]
            if stream.codec_context is None:
                raise UnreadableVideo(path, "its video codec is not supported")
            if not stream.width:  # what FFmpeg reports after refusing to allocate a frame
                raise UnreadableVideo(path, f"damaged, or its frames are over the limit of {MAX_SIDE} a side")
            if max(stream.width, stream.height) > MAX_SIDE:
                raise UnreadableVideo(path, f"{stream.width}x{stream.height} is over the limit of {MAX_SIDE} a side")
            yield container, stream
    except av.error.InvalidDataError as error:
        raise UnreadableVideo(path, "not a video, or damaged") from error
    except (av.error.FFmpegError, OSError) as error:
        raise UnreadableVideo(path, f"cannot read: {error.strerror or error}") from error


def _declared_size(path: Path, size: int) -> int:
    """The length in bytes that an avi, mp4 or Matroska file's structure implies; 0 if it does not say.

    FFmpeg plays the start of a half-copied file without complaint, and its frame counts cannot tell one
    from a whole file with a wrong header.
    """
    with path.open("rb") as file:
        head = file.read(256)
        if head[:4] == b"RIFF" and len(head) >= 8:
            length = struct.unpack("<I", head[4:8])[0]
            return 0 if length == 0xFFFFFFFF else length + 8
        if head[:4] == b"\x1a\x45\xdf\xa3" and 0 < (at := head.find(b"\x18\x53\x80\x67")) < len(head) - 12:
            width = 9 - head[at + 4].bit_length()
            unknown = (1 << 7 * width) - 1
            length = int.from_bytes(head[at + 4 : at + 4 + width]) & unknown
            return 0 if length == unknown else at + 4 + width + length
        end = 0
        while head[4:8] == b"ftyp" and end + 16 <= size:
            file.seek(end)
            length, kind, long_length = struct.unpack(">I4sQ", file.read(16))
            length = long_length if length == 1 else length
            if length < 8 or kind not in (b"ftyp", b"moov", b"mdat", b"moof", b"free", b"wide", b"sidx", b"uuid"):
                break
            end += length
        return end
