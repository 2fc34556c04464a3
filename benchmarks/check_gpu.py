"""The command behind `make check-gpu`, which checks a GPU's results and then measures its speed.

Every method runs from video files to captions on the GPU in each precision, and is compared with the same run on the
CPU. The check uses the tests' twelve clips and tiny models, so it downloads nothing. With no GPU, it compares the CPU's
other precisions with float32, which shows only that the check itself works.
"""

import argparse
import contextlib
import io
import json
import os
import shutil
import sys
import tempfile
import traceback
from pathlib import Path
from unittest import mock

import torch
from tabulate import tabulate

from benchmarks import gpu_speed
from tests.helpers import EXAMPLE
from tests.tiny_models import SIZE, tiny_vision_language_model
from vidcap.cli import main as vidcap
from vidcap.runs.metrics_log import read_log

SEMI = ["sc_ssl.yaml", "model.warmup_steps=2", "model.annealing=none"]
LORA = ["lora_folder", "data.root=clips", f"data.features.tokens={{model: tiny, size: {SIZE}, precision: float32}}"]
PLAIN = "attention: false"  # which makes the recurrence cuDNN's
RUNS = {
    "Supervised, three encoders": ["encoders.yaml"],
    "APML, grounding, consensus": ["apml.yaml"],
    "SCST": ["base.yaml", "model=SCST", "model.cross_entropy_weight=1"],
    "Distillation, as a stage": ["base.yaml", "stages=[{type: Distillation, share: 0.5, use_unlabelled: false}]"],
    "SC-SSL": [*SEMI, "model.annealing=run"],
    **{name: [*SEMI, f"model={name}"] for name in ("PseudoLabel", "PiModel", "UDA", "LabelledOnly")},
    "MeanTeacher, RandomDrop": [*SEMI, "model=MeanTeacher", "model.augmentation=random_drop"],
    "LSTM and GRU without attention": [
        "apml.yaml",
        f"model.decoders=[{{type: lstm, {PLAIN}}}, {{type: gru, {PLAIN}}}]",
    ],
    "LoRA": [*LORA, "model.decoders=[{type: lora, gradient_checkpointing: true}]", "model.consensus=4"],
    "LoRA, APML": [*LORA, "model=APML", "model.decoders=[lora, lora]", "data.views=1"],
}
SHORT = ["trainer.max_steps=8", "trainer.log_every_n_steps=1", "trainer.gradient_clip_val=5", "data.num_workers=2"]
SHORT += ["model.dropout=0", "model.learning_rate=0.005", "data.max_words=8"]

# The largest relative differences in the first step's cross-entropy and in the perplexity after the last step.
# Later steps may sample other captions, and float16 skips steps until it has found its loss scale.
TOLERANCES = {"32-true": (0.01, 0.05), "64-true": (0.01, 0.05), "bf16-mixed": (0.03, 0.1), "16-mixed": (0.03, 0.5)}


def _drawn_on_the_cpu(draw, **fixed):
    """Wrap a random function, so that every device and precision samples the same captions and frames."""

    def drawn(*size, device=None, **options):
        return draw(*size, device="cpu", **options | fixed).to(device)

    return drawn


def _measure(arguments, accelerator, precision):
    """Return a run's first cross-entropy and last perplexity. Each device extracts its own features."""
    folder = tempfile.mkdtemp(dir=".")
    os.environ["VIDCAP_CACHE"] = f"cache-{accelerator}"
    settings = [f"trainer.accelerator={accelerator}", f"trainer.precision={precision}", f"run_dir={folder}"]
    said = io.StringIO()
    with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
        failed = vidcap(["run", *arguments, *SHORT, *settings])
        if not failed and arguments[0] != "encoders.yaml":  # whose scene graphs are imported
            failed = vidcap(["caption", folder, "clips/clip0.mp4", "--device", accelerator])
    if failed:
        raise RuntimeError(said.getvalue().splitlines()[-1])
    first = next(value for _, key, value in read_log(Path(folder, "metrics.csv")) if key == "train/cross_entropy")
    return first, json.loads(Path(folder, "results.json").read_text())["figures"]["perplexity"]


def _compare(arguments, accelerator, precision, expected):
    try:
        found = _measure(arguments, accelerator, precision)
    except Exception as error:  # the other cases go on
        traceback.print_exc()
        return f"FAILED: {error!r}"[:200]
    gaps = [abs(ours / theirs - 1) for ours, theirs in zip(found, expected, strict=True)]
    within = all(gap <= limit for gap, limit in zip(gaps, TOLERANCES[precision], strict=True))
    return f"{'ok' if within else 'FAILED'} ({gaps[0]:.1e}, {gaps[1]:.1e})"


def check(names):
    """Print how far each run is from the CPU's in each precision, and return the table's rows."""
    accelerator, precisions = "cuda", ["32-true", "bf16-mixed", "16-mixed"]
    if not torch.cuda.is_available():
        accelerator, precisions = "cpu", ["bf16-mixed", "64-true"]
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    tiny_vision_language_model("tiny")
    rows = []
    draws = {"rand": _drawn_on_the_cpu(torch.rand, dtype=torch.float32), "randint": _drawn_on_the_cpu(torch.randint)}
    with mock.patch.multiple(torch, **draws):
        for name in names:
            arguments = RUNS[name]
            expected = _measure(arguments, "cpu", "32-true")
            rows.append([name, *(_compare(arguments, accelerator, each, expected) for each in precisions)])
            print(*rows[-1], sep="; ", file=sys.stderr)
    print(tabulate(rows, [f"On {accelerator}", *precisions], "github"))
    print("\nIn brackets: the relative differences from the CPU's first cross-entropy and last perplexity.\n")
    return rows


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.check_gpu", description=__doc__)
    parts = [*RUNS, "speed"]
    listed = "any of " + " ".join(f"'{name}'" for name in parts)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, metavar="PART", help=listed)
    names = parser.parse_args().only

    if torch.cuda.is_available():
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, CUDA {torch.version.cuda}\n")
    else:
        print("torch sees no GPU, so this only tries the check itself, and says nothing about a GPU.\n")
    os.environ |= {"WANDB_MODE": "disabled", "VIDCAP_CACHE": "cache"}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        rows = [] if names == ["speed"] else check([name for name in names if name != "speed"])
        rows += gpu_speed.report() if "speed" in names else []
    return int(any("FAILED" in cell for row in rows for cell in row))


if __name__ == "__main__":
    sys.exit(main())
