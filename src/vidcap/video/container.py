"""Opening a video file and decoding its packets, with a named cause for each way that this fails."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from vidcap.core.errors import VidcapError
from vidcap.video.truncation import declared_size

MAX_SIDE = 8192  # larger frames are refused

# Before version 19, PyAV refuses a file whose title is not UTF-8 unless it is told otherwise.
_LENIENT: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}

log = logging.getLogger(__name__)


class UnreadableVideo(VidcapError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path}: {cause}")


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    try:
        _check_whole(path)
        # An absolute path cannot be taken for a protocol, and the whitelist keeps playlists off the network.
        options = {"protocol_whitelist": "file", "max_pixels": str(MAX_SIDE**2)}
        with av.open(str(path.absolute()), options=options, **_LENIENT) as container:
            yield container, _video_stream(path, container)
    except av.error.InvalidDataError as error:
        raise UnreadableVideo(path, "not a video, or damaged") from error
    except (av.error.FFmpegError, OSError) as error:
        raise UnreadableVideo(path, f"cannot read: {error.strerror or error}") from error


def _check_whole(path: Path) -> None:
    size = path.stat().st_size
    if size == 0:
        raise UnreadableVideo(path, "the file is empty")

    declared = declared_size(path, size)
    if declared > size + 8:
        raise UnreadableVideo(path, f"truncated: it has {size:,} of at least {declared:,} bytes")


def _video_stream(path: Path, container: InputContainer) -> VideoStream:
    """The first one that is not cover art."""
    streams = [s for s in container.streams.video if not s.disposition & s.disposition.attached_pic]
    if not streams or container.format.name == "tty":  # FFmpeg plays a text file as a video
        raise UnreadableVideo(path, "no video stream, only audio" if container.streams.audio else "no video stream")

    codec = streams[0].codec_context
    if codec is None:
        raise UnreadableVideo(path, "its video codec is not supported")
    if not codec.width:  # what FFmpeg reports after refusing to allocate a frame
        raise UnreadableVideo(path, f"damaged, or its frames are over the limit of {MAX_SIDE} a side")
    if max(codec.width, codec.height) > MAX_SIDE:
        raise UnreadableVideo(path, f"{codec.width}x{codec.height} is over the limit of {MAX_SIDE} a side")
    return streams[0]


def packets_of(container: InputContainer, stream: VideoStream) -> Iterator[av.Packet]:
    # After the last packet, PyAV may look up a stream that began in mid-file, as damage to an FLV or TS can cause.
    with suppress(IndexError):
        yield from container.demux(stream)


class PacketDecoder:
    """Decodes past damaged packets, as a player does, and keeps count of them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.packets = 0
        self.skipped = 0
        self.patched = 0  # frames in which the codec has painted over damage

    def frames(self, packets: Iterable[av.Packet]) -> Iterator[av.VideoFrame]:
        for packet in packets:
            if packet.size:
                self.packets += 1
            try:
                frames: list[Any] = packet.decode()
            except MemoryError:
                raise
            except av.error.FFmpegError:  # codecs differ in the error that they report for bad data
                self.skipped += 1
                continue

            for frame in frames:
                self.patched += frame.is_corrupt
                yield frame

    def report_damage(self) -> None:
        if self.skipped > self.packets / 2:
            raise UnreadableVideo(self.path, f"damaged: {self.skipped:,} of {self.packets:,} packets cannot be decoded")
        if self.skipped or self.patched:
            damaged = self.skipped + self.patched
            log.warning("%s: %d of %d packets are damaged; using what can be read", self.path, damaged, self.packets)


def first_frame(path: Path) -> av.VideoFrame:
    with open_video(path) as (container, stream):
        for frame in PacketDecoder(path).frames(packets_of(container, stream)):
            return frame
    raise UnreadableVideo(path, "no frame can be decoded")
