"""The speed table of `make check-gpu`: training, extraction and search on this machine, with no download.

Without a GPU it runs the same code at toy sizes, with no profiler and no generated kernels, which
shows only that the code runs.
"""

import functools
import os
import statistics
import sys
import time
import traceback
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torchvision
from tabulate import tabulate
from torch.profiler import ProfilerActivity, profile

from benchmarks import decoding, fitting, lengths, training
from benchmarks.timing import DEVICE, seconds
from tests import textbook
from tests.helpers import data_info, write_video
from vidcap.features.backbones import FrameBackbone
from vidcap.features.extraction import ClipTask, extract
from vidcap.features.store import Store
from vidcap.methods import APML
from vidcap.methods.compiling import CUDA_GRAPHS, bucket_sizes, compiled_objective
from vidcap.video.views import Framing

ON_GPU = DEVICE.type == "cuda"
WIDTH, WORDS, STEPS, VIDEOS, PIXELS = (512, 5663, 40, 48, 224) if ON_GPU else (4, 10, 2, 2, 16)
COLUMNS = ["Work", "Time or rate", "GPU busy", "Against the plain implementation"]


def kernel_profile():
    return profile(activities=[ProfilerActivity.CUDA]) if ON_GPU else mock.MagicMock()


def kernel_seconds(profiled):
    return sum(event.self_device_time_total for event in profiled.key_averages()) / 1e6


def busy(function, wall):
    """Return the share of `wall` seconds that the function's kernels take. The profiler would slow the timed call."""
    with kernel_profile() as profiled:
        seconds(function)
    return f"{kernel_seconds(profiled) / wall:.0%}" if ON_GPU else ""


def apml_steps():
    """Time APML's step at the paper's size, and check that the compiled step gives the eager loss and gradients."""
    info = data_info(words=WORDS, size=training.SIZE, frames=16, max_words=30)
    module = training.build(APML, info, width=WIDTH, dropout=0.0)
    values = training.features(64, 1 + training.K, info)
    # Only batches of the commonest bucket are timed, because each bucket takes its own compilation.
    drawn = [lengths.sequences(lengths.MSVD, 64, WORDS, seed) for seed in range(2 * STEPS + 8)]
    buckets = [tuple(bucket_sizes(training.batch(values, each).captions.sizes, 31)) for each in drawn]
    captions = [each for each, bucket in zip(drawn, buckets, strict=True) if bucket == statistics.mode(buckets)][:STEPS]
    batches = [training.batch(values, each) for each in captions]

    in_bf16 = torch.autocast(DEVICE.type, torch.bfloat16, ON_GPU and torch.cuda.is_bf16_supported(False))
    losses = {
        "plain, float32": lambda step: textbook.apml(module, values, captions[step])["loss"],
        "eager, float32": lambda step: module.objective(batches[step])["loss"],
        "eager": in_bf16(lambda step: module.objective(batches[step])["loss"]),
        "CUDA graphs": in_bf16(lambda step: compiled_objective(module, batches[step], CUDA_GRAPHS)["loss"]),
    }
    plain = None
    for name, loss in losses.items():
        take_step = training.stepper(module, loss, fused=plain is not None)

        def all_steps(take_step=take_step):
            for step in range(len(batches)):
                take_step(step)

        if name == "CUDA graphs":
            print("Compiling APML's step, which takes minutes", file=sys.stderr)
        all_steps()  # which compiles, and records the graphs
        wall = seconds(all_steps)
        plain = plain or wall
        yield (
            f"APML step, {name}",
            f"{1000 * wall / len(batches):.1f} ms",
            busy(all_steps, wall),
            f"{plain / wall:.1f}x",
        )

    eager, compiled = (_loss_and_gradient(module, losses[name]) for name in ("eager", "CUDA graphs"))
    gap = max(float((ours - theirs).norm() / theirs.norm()) for ours, theirs in zip(compiled, eager, strict=True))
    yield "The compiled loss and gradients", f"{'ok' if gap < 0.05 else 'FAILED'} ({gap:.1e} from eager)", "", ""


def _loss_and_gradient(module, loss):
    value = loss(0)
    gradient = torch.cat([each.flatten() for each in torch.autograd.grad(value, list(module.parameters()))])
    return value.detach().clone(), gradient


def whole_run():
    """Time the steps of a real `vidcap fit` with the device's defaults, and then profile as many steps again."""
    fitting.write_data("synthetic", WORDS - 2, training.SIZE if ON_GPU else 4)
    profiled = kernel_profile()

    def read():
        switches = {2 * STEPS: profiled.start, 3 * STEPS: profiled.stop}
        if len(fitting.Steps.readings) % STEPS == 0:
            torch.get_device_module(DEVICE).synchronize()
        now = time.perf_counter()
        switches.get(len(fitting.Steps.readings), lambda: None)()
        return now

    options = {"width": WIDTH, "masking": "random"}
    steps = fitting.fit("synthetic", "APML", options, 3 * STEPS, read, training.K, DEVICE.type)
    wall = steps[STEPS : 2 * STEPS].sum()
    share = f"{kernel_seconds(profiled) / wall:.0%}" if ON_GPU else ""
    yield "APML step in `vidcap fit`, by default", f"{1000 * wall / STEPS:.1f} ms", share, ""


class RandomViT(FrameBackbone):
    """A backbone of the size of SigLIP's, with random weights."""

    arithmetic = "auto"

    def __init__(self):
        super().__init__()
        self.network = torchvision.models.VisionTransformer(PIXELS, 16, 12 if ON_GPU else 1, 12, 768, 3072)
        self.network.heads = torch.nn.Identity()

    def framing(self, frames):
        return Framing(frames, PIXELS)

    def forward(self, pixels):
        return self.network(pixels / 255)


@torch.no_grad()
def extraction():
    """Time the extraction of 16 frames in 11 views, from ten-second H.264 files of 640 by 360 pixels."""
    blocks = np.random.default_rng(0).integers(0, 255, (36, 64, 3), np.uint8).repeat(10, 0).repeat(10, 1)
    frames = [np.roll(blocks, 2 * frame, 1) for frame in range(250 if ON_GPU else 16)]
    video = write_video("long.mp4", frames, settings={"preset": "veryfast"})
    tasks = [ClipTask(video, f"clip{number}", {"x": list(range(11))}) for number in range(VIDEOS)]
    backbone = RandomViT().to(DEVICE).eval()

    def run(name):
        assert not extract(tasks, {"x": backbone}, {"x": Store(Path(name), {})}, {"x": 16}, DEVICE)

    run("warm")
    wall = seconds(run, "timed")
    rate = f"{VIDEOS * 11 * 16 / wall:,.0f} frames/s"
    yield f"Extraction, ViT-B/16, {os.cpu_count()} cores", rate, busy(functools.partial(run, "profiled"), wall), ""


def other_work():
    """Time SC-SSL, SCST, the Transformer and beam search against their plain implementations, in float32."""
    for benchmark in (training.sc_ssl, training.scst, training.transformer, decoding.beam) if ON_GPU else ():
        for row in benchmark(3):
            speed = (
                f"{670 / row['ours_s']:,.0f} clips/s"
                if benchmark is decoding.beam
                else f"{1000 * row['ours_s']:.1f} ms"
            )
            yield row["work"], speed, "", f"{row['baseline_s'] / row['ours_s']:.1f}x"


def report():
    """Print the table, and return its rows. A part that fails becomes a row, and the other parts still run."""
    rows = []
    for part in (whole_run, extraction, other_work, apml_steps):
        try:
            with torch.compiler.set_stance(force_backend=None if ON_GPU else "aot_eager"):
                for row in part():
                    rows.append(row)
                    print(*filter(None, row), sep="; ", file=sys.stderr)
        except Exception as error:
            traceback.print_exc()
            rows.append((part.__name__, f"FAILED: {error!r}"[:200], "", ""))
    print(tabulate(rows, COLUMNS, "github"))
    return rows
