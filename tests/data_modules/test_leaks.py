"""Nothing that is scored was trained on."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tests.helpers import write_video
from vidcap.core.batch import Needs
from vidcap.data_modules import Folder
from vidcap.errors import VidcapError
from vidcap.video.reader import read_frames

FEATURES = {"x": {"type": "image", "model": "timm/resnet18.a1_in1k", "size": 64}}


def scene(seed, frames=50):
    """A picture that drifts across the screen."""
    blocks = np.random.default_rng(seed).integers(0, 255, (4, 8, 3), np.uint8).repeat(16, 0).repeat(16, 1)
    return [blocks[:, index // 2 : index // 2 + 64] for index in range(frames)]


def prepared(rows, header="video,caption,split", data=Folder, **options):
    Path("clips/captions.csv").write_text("\n".join([header, *rows]))
    module = data(root="clips", features=FEATURES, frames=4, min_word_count=1, **options)
    module.learner = SimpleNamespace(needs=Needs())
    module.setup("fit")
    return module


def trained_on(data):
    return [clip.id for clip in data.corpus.splits["train"].clips]


class Published(Folder):
    is_public = True


def test_copies_and_re_encoded_copies_are_left_out_of_training_unless_the_split_is_published():
    for index in range(22):
        write_video(f"clips/{index}.mp4", scene(index))
    shutil.copy("clips/0.mp4", "clips/copy.mp4")
    write_video("clips/again.avi", read_frames(Path("clips/1.mp4"), 25), "mpeg4")
    rows = [f"{index},a dog runs,{'train' if index > 5 else ('test', 'val')[index % 2]}" for index in range(22)]
    rows += ["copy,a dog runs,train", "again,a dog runs,train"]

    data = prepared(rows)
    assert trained_on(data) == [str(index) for index in range(6, 22)]
    overlap = {"copy": "a copy of 0", "again": "looks the same as 1"}
    assert data.corpus.account()["overlap"] == {"left_out": True, "training_clips": overlap}
    published = prepared(rows, data=Published)
    assert len(trained_on(published)) == 18 and not published.corpus.account()["overlap"]["left_out"]


def test_clips_of_one_fixed_camera_are_no_copies():
    room = scene(0, 1)[0]
    for index in range(6):
        frames = np.stack([room] * 10)
        frames[:, 8 * index : 8 * index + 8, 20:28] = 255 - frames[:, 8 * index : 8 * index + 8, 20:28]
        write_video(f"clips/{index}.mp4", list(frames))
    data = prepared([f"{index},someone walks,{'train' if index > 1 else 'val'}" for index in range(6)])
    assert len(trained_on(data)) == 4


def test_an_overlapping_segment_is_left_out_and_a_neighbouring_one_kept():
    write_video("clips/film.mp4", [frame for seed in range(4) for frame in scene(seed)])
    rows = [f"film,a dog runs,{span}" for span in ("train,0,2", "train,3,5", "val,4,6", "train,6,8")]
    assert trained_on(prepared(rows, "video,caption,split,start,end")) == ["film_0_2", "film_6_8"]


def test_a_clip_of_a_held_out_clips_source_video_is_left_out():
    for index in range(3):
        write_video(f"clips/{index}.mp4", scene(index, 8))
    rows = ["0,a dog runs,train,walk", "1,a cat eats,train,meal", "2,a dog runs,val,walk"]
    assert trained_on(prepared(rows, "video,caption,split,source_video")) == ["1"]
    with pytest.raises(VidcapError, match="nothing to train on"):
        prepared(rows[::2], "video,caption,split,source_video")


def test_a_held_out_clip_without_a_caption_or_past_its_files_end_counts_as_missing():
    for index in range(4):
        write_video(f"clips/{index}.mp4", scene(index))
    rows = ["0,a dog runs,train,0,1", "0,a dog runs,train,1,2", "1,a cat,val,0,2", "2,,val,0,2", "3,a bird,val,1,30"]
    corpus = prepared(rows, "video,caption,split,start,end", max_missing=0.5).corpus
    assert (len(corpus.splits["val"]), corpus.listed["val"]) == (1, 3)
    assert corpus.missing["val"]["2_0_2"] == "no caption" and "is missing" in corpus.missing["val"]["3_1_30"]


@pytest.mark.slow
def test_real_clips_are_found_at_half_their_size_and_rate(real):
    originals = sorted(real("msvd/YouTubeClips").iterdir())
    Path("clips").mkdir()
    for index, file in enumerate(originals):
        shutil.copy(file, f"clips/{index}.avi")
    for index, file in enumerate(originals[:4]):
        frames = read_frames(file, 60)[:, ::2, ::2]
        write_video(f"clips/small{index}.mp4", frames[:, : frames.shape[1] // 2 * 2, : frames.shape[2] // 2 * 2])
    rows = [f"{index},a dog runs,{'val' if index < 8 else 'train'}" for index in range(len(originals))]
    data = prepared([*rows, *(f"small{index},a dog runs,train" for index in range(4))])
    found = data.corpus.account()["overlap"]["training_clips"]
    assert found == {f"small{index}": f"looks the same as {index}" for index in range(4)}
