"""Frames look as they do in a player: upright, unmirrored and tone mapped."""

from pathlib import Path

import av
import numpy as np
import pytest
from av.video.reformatter import ColorPrimaries, ColorTrc
from PIL import Image, ImageOps

from vidcap.video.pictures import tone_map
from vidcap.video.reader import read_frames

PQ, HLG = ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67
UPRIGHT = np.zeros((48, 64, 3), np.uint8)
UPRIGHT[:16, :32] = 255


def write_turned(path, upright, degrees, mirrored):
    """Players turn the stored picture anticlockwise by `degrees`, and then mirror it."""
    stored = np.rot90(upright[:, ::-1] if mirrored else upright, -degrees // 90)
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", rate=25, width=stored.shape[1], height=stored.shape[0])
        stream.set_display_rotation(degrees, hflip=mirrored)
        for _ in range(3):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(stored.copy())))
        container.mux(stream.encode())
    return Path(path)


def write_hdr(path, picture, transfer):
    """An ordinary picture, converted to HDR by FFmpeg's own colour management."""
    frame = av.VideoFrame.from_ndarray(picture)
    frame.color_trc, frame.color_primaries = ColorTrc.BT709, ColorPrimaries.BT709
    frame = frame.reformat(
        format="yuv444p10le",
        dst_colorspace="bt2020",
        dst_color_range="MPEG",
        dst_color_trc=transfer,
        dst_color_primaries=ColorPrimaries.BT2020,
    )
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", rate=25, width=frame.width, height=frame.height, pix_fmt="yuv444p10le")
        for tag in ("colorspace", "color_range", "color_trc", "color_primaries"):
            setattr(stream.codec_context, tag, getattr(frame, tag))
        container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(path)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_each_display_matrix_gives_the_upright_picture(degrees, mirrored):
    path = write_turned("a.mp4", UPRIGHT, degrees, mirrored)
    for segment in (None, (0.04, 0.12)):
        assert np.abs(read_frames(path, 1, segment)[0].astype(int) - UPRIGHT).mean() < 3


@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_images_exif_orientation_is_read_as_pillow_reads_it(orientation):
    Path("clip").mkdir()
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(UPRIGHT).save("clip/1.jpg", exif=exif)
    with Image.open("clip/1.jpg") as image:
        expected = np.array(ImageOps.exif_transpose(image), int)
    assert np.abs(read_frames(Path("clip"), 2) - expected).mean() < 3


@pytest.mark.parametrize(
    ("transfer", "levels"),
    [(PQ, [0, 0.38, 0.58, 0.75]), (HLG, [0, 0.38, 0.75, 1])],  # by ITU-R BT.2408: 0, 26, 203 and 1,000 nits
)
def test_hdr_reference_levels(transfer, levels):
    signal = np.array(levels, np.float32)[:, None].repeat(3, 1)
    black, grey_card, white, highlight = tone_map(signal, transfer, ColorPrimaries.BT2020).astype(int)
    np.testing.assert_allclose(grey_card, 255 * (26 / 203) ** (1 / 2.4), atol=1)
    assert black.max() == 0
    assert 230 < white.min() <= white.max() < highlight.min()


@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_hdr_made_by_ffmpeg_comes_back_as_its_ordinary_original(transfer):
    original = np.random.default_rng(0).integers(40, 215, (6, 8, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    path = write_hdr("a.mkv", original, transfer)
    with av.open("a.mkv") as container:
        unmapped = next(container.decode()).to_ndarray(format="rgb24")
    assert np.abs(unmapped.astype(int) - original).mean() > 15
    assert np.abs(read_frames(path, 1)[0].astype(int) - original).mean() < 3
