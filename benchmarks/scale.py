"""Training from a store of VATEX's size, and of a tenth of it. Each is measured in a new process."""

import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from benchmarks import lengths
from benchmarks.timing import DEVICE, process_megabytes, seconds
from benchmarks.training import SIZE, K, stepper
from vidcap.data_modules import CaptionDataModule, Clip
from vidcap.features.feature_set import FeatureSet
from vidcap.methods import APML

FRAMES, STEPS = 32, 7


class Synthetic(CaptionDataModule):
    def __init__(self, root, clips):
        super().__init__(root=str(root), frames=FRAMES, views=K, max_words=24, min_word_count=1)
        self.count = clips

    def read_clips(self):
        texts = [" ".join(f"w{t}" for t in tokens[:-1]) for tokens in lengths.sequences(lengths.VATEX, 10000, 10260, 0)]
        splits = ["val"] * 2 + ["train"] * (self.count - 2)
        return [Clip(str(i), s, texts[i % 1000 * 10 :][:10], self.root / f"{i}.mp4") for i, s in enumerate(splits)]


def _add_clips(data, start):
    """One-pixel pictures stand for the videos, and the store is given features for them."""
    clips = data.read_clips()[start:]
    for clip in clips:
        clip.video.write_text(f"P5\n# {clip.id}\n1 1\n255\nx")
    features = FeatureSet(data.features, FRAMES, clips, [K] * len(clips), data.root, len(clips), torch.device("cpu"))
    values = torch.randn(1 + K, FRAMES, SIZE).half()
    with features.stores["appearance"] as store:
        for keys in features.keys["appearance"]:
            store.add(keys, values, "benchmark")
    for shard in store.folder.glob("*.safetensors"):  # so that reads come from the disk
        with shard.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _measure(root, clips):
    data, module = Synthetic(root, clips), APML(views_per_step=1)
    data.learner, batches = module, []

    def start():
        data.setup("fit")
        module.build(data.summary().info)
        data.start_batches(module.captioner.tokenizer)
        batches.append(iter(data.train_dataloader()))

    start_up = seconds(start)
    step = stepper(module.to(DEVICE), lambda _: module.objective(batches.pop().to(DEVICE))["loss"], fused=True)
    times = [(seconds(lambda: batches.append(next(batches[0]))), seconds(step, 0)) for _ in range(STEPS)]
    loader, compute = map(statistics.median, zip(*times, strict=True))
    figures = {"start_up_s": start_up, "step_s": compute, "loader_share": loader / (loader + compute)}
    return {"work": f"Store of {clips:,} clips", **figures, "private_mb": process_megabytes("RssAnon")}


def scale(_):
    if sys.platform != "linux" or shutil.disk_usage(tempfile.gettempdir()).free < 20 << 30:
        print("Skipping the store: it needs Linux, and 20 GB free under TMPDIR")
        return []
    rows, before = [], os.environ.copy()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["VIDCAP_CACHE"] = f"{folder}/cache"
        for start, clips in ((0, 2600), (2600, 26000)):
            _add_clips(Synthetic(Path(folder), clips), start)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                rows.append(pool.submit(_measure, Path(folder), clips).result())
    os.environ.clear()
    os.environ.update(before)
    return rows
