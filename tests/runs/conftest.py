import os
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import load
from vidcap.methods import CaptionModule

EXPERIMENT = """
model:
  class_path: vidcap.methods.Supervised
  init_args: {width: 8, learning_rate: 0.05, beam_size: 1}
data:
  class_path: vidcap.data_modules.Folder
  init_args:
    root: clips
    features: {x: {type: imported, name: tiny, file: features.npz}}
    frames: 2
    batch_size: 4
    steps_per_epoch: 4
    min_word_count: 1
    max_words: 6
trainer: {max_epochs: 2, log_every_n_steps: 1, accelerator: cpu}
"""


def write_clips(root, animals=("cat", "dog", "bird"), splits=("train",) * 9 + ("val",) * 3):
    """Clips whose imported features show their animal."""
    Path(root).mkdir()
    rows, features = ["video,caption,split"], {}
    for index, split in enumerate(splits):
        rows.append(f"clip{index},a {animals[index % 3]} is outside,{split}")
        features[f"clip{index}"] = np.eye(3)[[index % 3] * 2] + np.random.default_rng(index).normal(0, 0.1, (2, 3))
    Path(root, "captions.csv").write_text("\n".join(rows))
    np.savez(Path(root, "features.npz"), **features)


@pytest.fixture
def tiny(isolated):
    """Writes tiny.yaml and its data: the cheapest whole run, with no video, backbone or test split."""
    Path("tiny.yaml").write_text(EXPERIMENT)
    write_clips("clips")


def only_run():
    (run,) = Path("runs/tiny").iterdir()
    return run


def scores(run):
    """The results, without the time that they took."""
    return {key: value for key, value in load(Path(run, "results.json")).items() if key != "seconds"}


def signal_at(monkeypatch, signals):
    """Send this process each signal as its step, counted from 1, begins."""
    start = CaptionModule.on_train_batch_start

    def send(self, batch, batch_idx):
        if self.batches_done + 1 in signals:
            os.kill(os.getpid(), signals[self.batches_done + 1])
        start(self, batch, batch_idx)

    monkeypatch.setattr(CaptionModule, "on_train_batch_start", send)
