import random
import struct
import tracemalloc
import wave
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image

from tests.helpers import grey_frames, write_video
from vidcap.video import reader
from vidcap.video.reader import UnreadableVideo, read_frames
from vidcap.video.views import augment


def numbers(path, count):
    """Which of `grey_frames` were read."""
    return read_frames(Path(path), count).mean((1, 2, 3)) / 2


@pytest.mark.parametrize(
    ("name", "codec", "pixels", "width"),
    [
        ("a.mp4", "libx264", "yuv420p", 64),
        ("a.avi", "libx264", "yuv420p", 64),
        ("a.webm", "libvpx-vp9", "yuv420p", 64),
        ("odd.mkv", "ffv1", "yuv444p", 63),
        ("grey.mkv", "ffv1", "gray", 64),
        ("deep.mkv", "ffv1", "yuv420p10le", 64),
        ("a.ts", "mpeg2video", "yuv420p", 64),
        ("a.mpg", "mpeg2video", "yuv420p", 64),
        ("a.mxf", "mpeg2video", "yuv420p", 64),
        ("a.m2ts", "libx264", "yuv420p", 64),
        ("-dash 猫: x.MP4", "mpeg4", "yuv420p", 64),
    ],
)
def test_frames_are_spread_evenly(name, codec, pixels, width):
    path = write_video(name, grey_frames(80, width), codec, pixels)
    np.testing.assert_allclose(numbers(path, 4), [10, 30, 50, 70], atol=1.3)


def test_gif():
    first, *rest = map(Image.fromarray, grey_frames(80))
    first.save("a.gif", save_all=True, append_images=rest, duration=40)
    np.testing.assert_allclose(numbers("a.gif", 4), [10, 30, 50, 70], atol=0.1)


def test_a_variable_frame_rate_is_sampled_by_time():
    times = [round(i * 1000 / 60) for i in range(60)] + [1000 + 200 * i for i in range(15)]
    path = write_video("a.mkv", grey_frames(75), "ffv1", times=times)
    np.testing.assert_allclose(numbers(path, 4), [30, 62, 67, 72], atol=1.1)


@pytest.mark.parametrize("count", [1, 3])
def test_fewer_frames_than_wanted_are_repeated(count):
    frames = read_frames(write_video("a.mkv", grey_frames(60)[::20][:count], "ffv1"), 16)
    assert len(frames) == 16 and len(np.unique(frames[:, 0, 0, 0])) == count


def test_a_header_that_claims_too_many_frames():
    data = bytearray(write_video("a.avi", grey_frames(80), "mpeg4").read_bytes())
    struct.pack_into("<I", data, data.index(b"avih") + 24, 500)
    struct.pack_into("<I", data, data.index(b"strh") + 40, 500)
    Path("a.avi").write_bytes(data)
    with av.open("a.avi") as container:
        assert container.streams.video[0].frames == 500
    np.testing.assert_allclose(numbers("a.avi", 4), [10, 30, 50, 70], atol=1.3)


def test_metadata_that_is_not_utf8_is_ignored():
    data = write_video("a.avi", grey_frames(80), "mpeg4").read_bytes()
    software = data.index(b"ISFT") + 8
    Path("a.avi").write_bytes(data[:software] + "été!".encode("latin-1") + data[software + 4 :])
    np.testing.assert_allclose(numbers("a.avi", 4), [10, 30, 50, 70], atol=1.3)


def test_cover_art_is_not_the_video():
    with av.open("a.mp4", "w") as container:
        cover = container.add_stream("png", rate=25, width=16, height=16, pix_fmt="rgb24")
        cover.disposition = cover.disposition.attached_pic
        video = container.add_stream("mpeg4", rate=25, width=64, height=48)
        for stream, frames in ((cover, grey_frames(1, 16, 16)), (video, grey_frames(8))):
            for frame in [*map(av.VideoFrame.from_ndarray, frames), None]:
                container.mux(stream.encode(frame))
    assert read_frames(Path("a.mp4"), 2).shape == (2, 48, 64, 3)


def test_files_without_video_are_named_with_the_cause():
    Path("empty.mp4").touch()
    Path("text.mp4").write_text("not a video " * 50)
    with wave.open("audio.avi", "wb") as audio:
        audio.setparams((1, 2, 8000, 0, "NONE", ""))
        audio.writeframes(bytes(16000))
    for name, cause in (
        ("empty.mp4", "empty"),
        ("text.mp4", "not a video"),
        ("audio.avi", "only audio"),
        ("gone.mp4", "No such"),
    ):
        with pytest.raises(UnreadableVideo, match=f"{name}: .*{cause}"):
            read_frames(Path(name), 4)


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", None), ("b.mp4", {"movflags": "faststart"}), ("a.avi", None), ("a.mkv", None)]
)
def test_a_truncated_file_is_refused(name, options):
    noise = list(np.random.default_rng(0).integers(0, 255, (30, 48, 64, 3), np.uint8))
    path = write_video(name, noise, "mpeg4", options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UnreadableVideo, match="truncated"):
        read_frames(path, 4)


def test_an_oversized_frame_is_refused_and_a_large_one_shrunk():
    with pytest.raises(UnreadableVideo, match="over the limit"):
        read_frames(write_video("a.mkv", grey_frames(1, reader.MAX_SIDE + 2, 16), "ffv1"), 1)
    assert read_frames(write_video("b.mkv", grey_frames(1, 2560, 64), "ffv1"), 1).shape == (1, 32, 1280, 3)


def test_memory_does_not_grow_with_length():
    path = write_video("two_hours.mkv", grey_frames(1) * 7200, "mpeg4", times=list(range(0, 7_200_000, 1000)))
    tracemalloc.start()
    read_frames(path, 16)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 << 20  # all frames would be 66 MB


def damage(path, packets):
    """Overwrite the given packets of an mp4 file."""
    data = bytearray(path.read_bytes())
    with av.open(str(path)) as container:
        for index, packet in enumerate(container.demux()):
            if index in packets:
                data[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("codec", ["libx264", "mpeg4", "mjpeg"])
@pytest.mark.parametrize("segment", [None, (0, 3.2)])
def test_a_damaged_packet_is_skipped_with_one_warning(codec, segment, logged):
    path = write_video("a.mov", grey_frames(80), codec, "yuvj420p" if codec == "mjpeg" else "yuv420p")
    read_frames(path, 4, segment)
    assert logged == []
    frames = read_frames(damage(path, [40]), 4, segment)
    np.testing.assert_allclose(frames.mean((1, 2, 3)) / 2, [10, 30, 50, 70], atol=4)
    assert len(logged) == 1 and "a.mov: 1 of" in logged[0]


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.mkv", "a.ts", "a.flv"])
def test_random_damage_gives_frames_or_a_named_cause(name):
    sound = write_video(name, grey_frames(40)).read_bytes()
    chance = random.Random(0)
    read = 0
    for _ in range(15):
        data = bytearray(sound)
        for start in chance.sample(range(len(data) - 8), 5):
            data[start : start + 8] = chance.randbytes(8)
        Path(name).write_bytes(data)
        for segment in (None, (0.5, 1)):
            with suppress(UnreadableVideo):
                assert len(read_frames(Path(name), 4, segment)) == 4
                read += 1
    assert read > 0


def test_a_file_that_is_mostly_damaged_is_refused():
    path = damage(write_video("a.mov", grey_frames(80), "mjpeg", "yuvj420p"), range(10, 80))
    with pytest.raises(UnreadableVideo, match="70 of 80 packets"):
        read_frames(path, 4)


@pytest.mark.parametrize("name", ["frame{}.jpg", "{:05}.PNG", "v2_img_{}.webp"])
def test_a_folder_of_images_is_read_in_numeric_order(name):
    Path("clip").mkdir()
    for index, frame in enumerate(grey_frames(20)):
        image = Image.fromarray(5 * frame)
        image.resize((64 + index, 48)).save(Path("clip", name.format(index)))
    image.save("clip/thumbnail.jpg")
    image.save("clip/._1.jpg")
    np.testing.assert_allclose(numbers("clip", 4) / 5, [2, 7, 12, 17], atol=0.3)


def test_a_folder_that_is_not_one_series_of_images_is_refused():
    Path("clip").mkdir()
    with pytest.raises(UnreadableVideo, match="no numbered images"):
        read_frames(Path("clip"), 2)
    for name in ("img_1.jpg", "flow_x_1.jpg"):
        Image.new("RGB", (8, 8)).save(Path("clip", name))
    with pytest.raises(UnreadableVideo, match=r"several series of images \(flow_x_#.jpg, img_#.jpg\)"):
        read_frames(Path("clip"), 2)
    with pytest.raises(UnreadableVideo, match="has no times"):
        read_frames(Path("clip"), 2, (0, 1))


def test_views_are_torchvisions_own_draws_even_in_threads():
    from torchvision.transforms import v2

    frames = torch.randint(0, 255, (1, 3, 32, 32), dtype=torch.uint8).expand(3, -1, -1, -1)
    state = torch.get_rng_state()
    with ThreadPoolExecutor(4) as threads:
        views = list(threads.map(partial(augment, frames), range(60)))
    assert torch.equal(state, torch.get_rng_state())
    for seed, view in enumerate(views):
        torch.manual_seed(seed)
        assert torch.equal(view, v2.AutoAugment()(frames))
        assert torch.equal(view[0], view[2])
