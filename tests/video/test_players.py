"""Files that a player shows otherwise than they are stored."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from vidcap.core.clip import Clip
from vidcap.features.migrations import feature_names
from vidcap.readers.videos import find_videos
from vidcap.video.identity import clip_digests
from vidcap.video.reader import UnreadableVideo, read_frames, seconds


def encode(container, stream, frames, form="rgb24"):
    for array in frames:
        container.mux(stream.encode(av.VideoFrame.from_ndarray(array, form)))
    container.mux(stream.encode())


def plain(level, width=32, height=32):
    return np.full((height, width, 3), level, np.uint8)


def keeps_old_features(name, segment=None):
    clips = [Clip("a", "train", video=Path(name), segment=segment)]
    return feature_names(clips) == clip_digests(clips)


def test_the_default_stream_is_read_and_not_a_poster_before_it():
    with av.open("a.mkv", "w") as container:
        poster, film = (container.add_stream("mpeg4", rate=25, width=width, height=32) for width in (32, 48))
        film.disposition = film.disposition.default
        encode(container, poster, [plain(0)])
        encode(container, film, [plain(200, 48)] * 10)
    assert read_frames(Path("a.mkv"), 2).shape == (2, 32, 48, 3) and not keeps_old_features("a.mkv")


@pytest.mark.parametrize("segment", [None, (0, 0.2)])
def test_wide_pixels_make_a_wide_picture(segment):
    with av.open("a.mp4", "w") as container:
        stream = container.add_stream("libx264", rate=25, width=48, height=36)
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)
        encode(container, stream, [plain(9, 48, 36)] * 10)
    assert read_frames(Path("a.mp4"), 2, segment).shape == (2, 36, 64, 3) and not keeps_old_features("a.mp4", segment)


@pytest.mark.parametrize("ink", [0, 255])
@pytest.mark.parametrize(
    ("name", "codec", "pixels"), [("a.mov", "qtrle", "argb"), ("a.webm", "libvpx-vp9", "yuva420p")]
)
def test_a_drawing_on_a_transparent_ground_is_visible(name, codec, pixels, ink):
    drawing = np.full((32, 32, 4), ink, np.uint8)
    drawing[:, :16, 3], drawing[:, 16:, 3] = 255, 0
    with av.open(name, "w") as container:
        encode(
            container, container.add_stream(codec, rate=25, width=32, height=32, pix_fmt=pixels), [drawing] * 4, "rgba"
        )
    frame = read_frames(Path(name), 1)[0]
    assert [frame[:, :8].mean(), frame[:, 24:].mean()] == pytest.approx([ink, 255 - ink], abs=8)
    assert not keeps_old_features(name)


@pytest.mark.parametrize("name", ["a.gif", "a.webp"])
def test_a_last_frame_that_is_held_fills_its_time(name):
    first, *rest = (Image.fromarray(plain(level)) for level in (0, 100, 250))
    first.save(name, save_all=True, append_images=rest, duration=[400, 400, 2400], lossless=True)
    assert list(find_videos(Path())) == [Path(name)] and seconds(Path(name)) == pytest.approx(3.2)
    assert read_frames(Path(name), 8).mean((1, 2, 3)).tolist() == [0, 100, *[250] * 6]
    assert read_frames(Path(name), 1, (0.4, 0.8)).mean() == 100


def tagged(matrix):
    with av.open("a.mp4", "w") as container:
        stream = container.add_stream("libx264", rate=25, width=32, height=32)
        stream.codec_context.options = {"x264-params": f"colormatrix={matrix}"}
        encode(container, stream, [plain(120)] * 4)
    return Path("a.mp4")


def test_a_rare_colour_matrix_is_read_or_named():
    assert read_frames(tagged("bt2020c"), 2).mean() == pytest.approx(120, abs=3) and keeps_old_features("a.mp4")
    with pytest.raises(UnreadableVideo, match="colours are in YCgCo"):
        read_frames(tagged("YCgCo"), 2)
