"""Runs of every kind of model, written by the first release. Never regenerate them.

`expected.json` has each run's losses, validation captions and captions of the video files, as that release gave them.
The two semi-supervised runs were stopped at step 25 of 40; their entries are of runs that were not stopped.
"""

import statistics
from pathlib import Path

import pytest

from tests.helpers import EXAMPLE, load
from vidcap.runs.metrics_log import read_log

EXPECTED = load(EXAMPLE / "expected.json")

pytestmark = pytest.mark.usefixtures("example")


def losses(run):
    return [value for _, key, value in read_log(Path(run, "metrics.csv")) if key == "train/loss"]


def val_captions(run):
    return {entry["image_id"]: entry["caption"] for entry in load(Path(run, "val_predictions.json"))}


@pytest.mark.parametrize("name", ["apml", "encoders"])
def test_the_same_command_finds_a_finished_run_whose_checkpoint_captions_the_same(name, vidcap):
    run = EXPECTED[name]["run"]
    assert run in vidcap("run", f"{name}.yaml", fails=True)  # as the code is another
    assert run in vidcap("run", f"{name}.yaml", "--accept-code") and "Epoch" not in vidcap.err
    vidcap("validate", "--config", f"{name}.yaml", "--ckpt_path", run, "--run_dir=again")
    assert val_captions("again") == EXPECTED[name]["val"]
    systems, then = load("again/results.json")["systems"], load(f"{run}/results.json")["figures"]["perplexity"]
    each = [scores["val"]["perplexity"] for name, scores in systems.items() if name != "ensemble"]
    assert statistics.geometric_mean(each) == pytest.approx(then, rel=1e-4)


def test_video_files_get_the_same_captions(vidcap):
    lines = vidcap("caption", "runs/apml", *(f"clips/clip{index}.mp4" for index in range(12))).splitlines()
    assert [line.split("\t")[1] for line in lines] == EXPECTED["apml"]["captions"]


@pytest.mark.parametrize("name", ["sc_ssl", "mean_teacher"])
def test_a_stopped_run_resumes_and_ends_as_it_would_have(name, vidcap):
    run = EXPECTED[name]["run"]
    assert len(losses(run)) == 25
    assert run in vidcap("run", f"{name}.yaml", "--accept-code")
    assert losses(run) == pytest.approx(EXPECTED[name]["losses"], rel=1e-3)
    assert val_captions(run) == EXPECTED[name]["val"]


@pytest.mark.parametrize(("name", "steps"), [("apml", 15), ("encoders", 15), ("sc_ssl", 11)])
def test_a_new_run_starts_with_the_same_losses(name, steps, vidcap):
    """SC-SSL's go as far as its first joint step, since that release kept the warm-up's optimiser and we do not."""
    vidcap("fit", "--config", f"{name}.yaml", "--run_dir=new")
    assert losses("new")[:steps] == pytest.approx(EXPECTED[name]["losses"][:steps], rel=1e-3)


def test_a_network_too_large_for_memory_is_refused_before_it_is_built(vidcap):
    assert "GB of memory" in vidcap("run", "base.yaml", "model.width=200000", fails=True)
