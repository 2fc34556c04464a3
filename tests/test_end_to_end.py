"""The main job through the installed command, from outside the checkout. `make test-wheel` runs it on the wheel."""

import csv
import shutil
from pathlib import Path

import pytest

from tests.conftest import REAL_DATA
from tests.helpers import SMALL, in_subprocess, load, user_folder

SPLITS = ["train"] * 6 + ["val"] * 2 + ["test"] * 2


def msvd_folder(root, msvd):
    """The smallest real clips, with their captions."""
    videos = sorted((msvd / "YouTubeClips").iterdir(), key=lambda video: video.stat().st_size)
    ids = dict(line.split() for line in (msvd / "youtube_mapping.txt").read_text().splitlines())
    captions = {}
    for file in msvd.glob("sents_*.txt"):
        for line in file.read_text(encoding="utf-8").splitlines():
            clip, _, caption = line.partition("\t")
            captions.setdefault(clip, []).append(caption)

    root.mkdir()
    with (root / "captions.csv").open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["video", "caption", "split"])
        for video, split in zip(videos, SPLITS, strict=False):
            shutil.copy(video, root)
            table.writerows([video.name, caption, split] for caption in captions[ids[video.stem]][:10])
    return videos[len(SPLITS)]


@pytest.mark.slow
def test_video_files_give_scores_and_a_caption():
    if (REAL_DATA / "msvd/youtube_mapping.txt").exists():
        new_video = msvd_folder(Path("clips"), REAL_DATA / "msvd")
    else:
        new_video = shutil.copy(user_folder("clips", len(SPLITS), SPLITS) / "clip0.mp4", "new.mp4")

    in_subprocess("run", "apml_folder", "data.root=clips", "run_dir=run", *SMALL, "trainer.max_epochs=3")
    scores = load("run/results.json")["test"]
    assert scores["clips"] == 2
    assert scores["METEOR"] > 0
    assert in_subprocess("caption", "run", new_video).stdout.strip()
