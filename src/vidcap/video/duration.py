"""How long a video is, and its division into windows."""

from pathlib import Path

import av

from vidcap.video.container import UnreadableVideo, open_video, packets_of
from vidcap.video.segments import Segment


def declared_seconds(path: Path) -> float:
    """By its header, which is quick and may be wrong. 0 if it does not say, or cannot be read."""
    try:
        with open_video(path) as (container, _):
            return (container.duration or 0) / av.time_base
    except UnreadableVideo:
        return 0.0


def seconds(path: Path) -> float:
    """When its last picture ends, which the sound may outlast."""
    if path.is_dir():
        raise UnreadableVideo(path, "a folder of images has no times, so it cannot be described over time")
    with open_video(path) as (container, stream):
        tick, usual = float(stream.time_base or 0), 1 / float(stream.guessed_rate or 25)
        origin, end = (container.start_time or 0) / av.time_base, 0.0
        for packet in packets_of(container, stream):
            time = packet.dts if packet.pts is None else packet.pts
            if packet.size and time is not None and not packet.is_discard:
                end = max(end, time * tick + ((packet.duration or 0) * tick or usual) - origin)
    if not end:
        raise UnreadableVideo(path, "has no timestamps to find a segment by; convert it to .mp4 or .mkv")
    return end


def windows(length: float, every: float) -> list[Segment]:
    """A last one of under half the others' length joins the one before."""
    count = max(1, int(length / every + 0.5))
    return [(index * every, length if index == count - 1 else (index + 1) * every) for index in range(count)]
