from pathlib import Path

import numpy as np
import pytest

from tests.helpers import joined_clips, write_video
from vidcap.video import reader, skipping
from vidcap.video.shots import as_shots, find_shots

ENCODINGS = {
    "h264.mp4": ("libx264", {"x264-params": "keyint=60"}),
    "open.mkv": ("libx264", {"x264-params": "keyint=40:open-gop=1:bframes=5:b-adapt=0:scenecut=0"}),
    "hevc.mp4": ("libx265", {"x265-params": "keyint=50:log-level=none:pools=none", "preset": "ultrafast"}),
    "vp9.webm": ("libvpx-vp9", {"g": "70", "cpu-used": "8"}),
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_skipping_gives_the_frames_of_decoding_in_full(name, monkeypatch):
    picture = np.random.default_rng(0).integers(0, 255, (8, 8, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    codec, settings = ENCODINGS[name]
    write_video(name, [np.roll(picture, (step, step // 7), (0, 1)) for step in range(620)], codec, settings=settings)
    with monkeypatch.context() as patch:
        patch.setattr(reader, "_decode", None)
        quick = [reader.read_frames(Path(name), count) for count in (1, 16, 155)]
    monkeypatch.setattr(skipping, "FEWEST_PACKETS", 10**9)
    assert all(np.array_equal(frames, reader.read_frames(Path(name), len(frames))) for frames in quick)


def test_short_shots_are_joined_and_long_ones_divided():
    assert as_shots([0.4, 3, 3.5, 9, 28.5], 29, 10) == [(0, 3), (3, 9), (9, 19), (19, 29)]
    assert as_shots([0.1], 0.2, 10) == [(0, 0.2)]


@pytest.mark.slow
def test_nine_in_ten_joins_of_real_clips_are_found(real):
    joins = joined_clips(sorted(real("msvd").rglob("*.avi"))[:21], "joined.mp4")
    starts = np.array([start for start, _ in find_shots(Path("joined.mp4"))])
    found = [np.abs(starts - join).min() <= 0.5 for join in joins]
    assert len(found) == 20 and np.mean(found) >= 0.9 and len(starts) < 40
