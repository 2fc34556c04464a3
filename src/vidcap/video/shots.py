"""A video's shots, by PySceneDetect, at lengths that one caption can describe."""

import itertools
import math
from array import array
from collections.abc import Iterable
from pathlib import Path

import av

from vidcap.video.container import PacketDecoder, open_video, packets_of
from vidcap.video.reader import seconds
from vidcap.video.segments import Segment

SHORTEST, LONGEST = 1.0, 30.0  # seconds
WIDTH, HEIGHT = 128, 72  # of the frames that are compared


def find_shots(path: Path, longest: float = LONGEST) -> list[Segment]:
    length = seconds(path)
    return as_shots([] if path.suffix.lower() == ".webp" else find_cuts(path), length, longest)


def find_cuts(path: Path) -> list[float]:
    """The detector is given the frames of our own reader, so that its times are those that a player shows."""
    from scenedetect import AdaptiveDetector, FrameTimecode

    detector, times, cuts = AdaptiveDetector(min_scene_len=0), array("d"), []
    with open_video(path) as (container, stream):
        rate, origin = float(stream.guessed_rate or 25), (container.start_time or 0) / av.time_base
        tick = float(stream.time_base or 0)
        for number, frame in enumerate(PacketDecoder(path).frames(stream, packets_of(container, stream))):
            times.append(number / rate if frame.pts is None else frame.pts * tick - origin)
            cuts += detector.process_frame(
                FrameTimecode(number, rate), frame.reformat(WIDTH, HEIGHT, "bgr24").to_ndarray()
            )
    return [times[cut.frame_num] for cut in cuts]


def as_shots(cuts: Iterable[float], length: float, longest: float) -> list[Segment]:
    """A short shot joins the next, or at the end the one before. A long one is divided equally."""
    bounds = [0.0]
    for cut in sorted(cuts):
        if bounds[-1] + SHORTEST <= cut <= length - SHORTEST:
            bounds.append(cut)
    shots: list[Segment] = []
    for start, end in itertools.pairwise([*bounds, length]):
        parts = math.ceil((end - start) / longest)
        shots += itertools.pairwise([*(start + (end - start) * part / parts for part in range(parts)), end])
    return shots
