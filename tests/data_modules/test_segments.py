"""Training on segments of long files, with real frames."""

import shutil
from pathlib import Path

import numpy as np

from tests.helpers import SMALL, load, noise_video, write_video

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220)}


def film(path, scenes, seed):
    """One second of each colour, with noise so that no two files are alike."""
    random = np.random.default_rng(seed)
    frames = []
    for colour in scenes:
        frames += [(COLOURS[colour] + random.integers(-25, 25, (32, 32, 3))).astype(np.uint8)] * 25
    return write_video(path, frames, "mpeg4")


def films(count):
    """The scenes come in another order in each, so only a segment's own frames tell its caption."""
    rows = ["video,start,end,caption"]
    for number in range(count):
        scenes = np.random.default_rng(number).permutation(list(COLOURS))
        film(f"mine/film{number}.mp4", scenes, number)
        rows += [f"film{number},0:0{at},0:0{at + 1},the screen is {colour}" for at, colour in enumerate(scenes)]
    Path("mine/captions.csv").write_text("\n".join(rows))


def test_a_model_trained_on_segments_captions_new_files(vidcap):
    films(8)
    settings = ["model.learning_rate=0.01", "trainer.max_epochs=1", "data.steps_per_epoch=80", "run_dir=run"]
    vidcap("run", "supervised_folder", "data.root=mine", *SMALL, *settings)
    assert "columns used: video, caption, start, end" in vidcap.err and "train: 21 clips" in vidcap.err
    assert len({entry["image_id"].split("_")[0] for entry in load("run/val_predictions.json")}) == 1

    for colour in COLOURS:
        film(f"new/{colour}.mp4", [colour], 99)
    captions = dict(line.split("\t") for line in vidcap("caption", "run", "new").splitlines())
    assert captions == {f"new/{colour}.mp4": f"the screen is {colour}" for colour in COLOURS}


def test_a_pool_loses_its_copy_of_a_video_with_held_out_segments(vidcap):
    films(2)
    noise_video("pool/film0.mp4", 0)
    noise_video("pool/film1.mp4", 1)
    for number in range(2):
        shutil.copy(f"mine/film{number}.mp4", f"pool/copy{number}.mp4")
    settings = ["data.steps_per_epoch=2", "model.warmup_steps=1", "trainer.max_epochs=1", "run_dir=run"]
    vidcap("run", "sc_ssl_folder", "data.root=mine", "data.unlabelled=[pool]", *SMALL, *settings)
    assert load("run/results.json")["unlabelled"] == {"clips": 3, "left_out": 1}
