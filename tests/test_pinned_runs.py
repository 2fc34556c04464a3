"""Runs of every kind of model, written by the first release. Never regenerate them.

`expected.json` has each run's losses, validation captions and captions of the video files, as that release gave them.
The two semi-supervised runs were stopped at step 25 of 40; their entries are of runs that were not stopped.
"""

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
    assert run in vidcap("run", f"{name}.yaml") and "Epoch" not in vidcap.err
    vidcap("validate", "--config", f"{name}.yaml", "--ckpt_path", run, "--run_dir=again")
    assert val_captions("again") == EXPECTED[name]["val"]
    assert load("again/results.json")["figures"] == pytest.approx(load(f"{run}/results.json")["figures"], rel=1e-4)


def test_video_files_get_the_same_captions(vidcap):
    lines = vidcap("caption", "runs/apml", *(f"clips/clip{index}.mp4" for index in range(12))).splitlines()
    assert [line.split("\t")[1] for line in lines] == EXPECTED["apml"]["captions"]


@pytest.mark.parametrize("name", ["sc_ssl", "mean_teacher"])
def test_a_stopped_run_resumes_and_ends_as_it_would_have(name, vidcap):
    run = EXPECTED[name]["run"]
    assert len(losses(run)) == 25
    assert run in vidcap("run", f"{name}.yaml")
    assert losses(run) == pytest.approx(EXPECTED[name]["losses"], rel=1e-3)
    assert val_captions(run) == EXPECTED[name]["val"]


@pytest.mark.parametrize("name", ["apml", "encoders", "sc_ssl"])
def test_a_new_run_starts_with_the_same_losses(name, vidcap):
    vidcap("fit", "--config", f"{name}.yaml", "--run_dir=new")
    assert losses("new")[:15] == pytest.approx(EXPECTED[name]["losses"][:15], rel=1e-3)


def test_a_method_written_with_the_released_names_trains_as_supervised_does(vidcap):
    Path("released.py").write_text("""
from dataclasses import replace
from vidcap.batch import Batch, Needs
from vidcap.errors import require
from vidcap.methods import CaptionModule
from vidcap.models.captioner import without_dropout

class Released(CaptionModule):
    @property
    def needs(self) -> Needs:
        return replace(super().needs, views=0)

    def objective(self, batch: Batch):
        require(self.vocabulary.words[0] == "<end>" and self.data.training_references(), "no vocabulary")
        memory, mask = self.watch(batch.clips, batch.captions)
        log_probs = self.captioner.logits(memory, batch.captions)[:, 0].log_softmax(-1)
        return {"loss": -log_probs.gather(1, batch.captions.targets[:, None]).sum() / len(batch.captions) + mask.loss}
""")
    vidcap("fit", "--config=encoders.yaml", "--model.class_path=released.Released", "--run_dir=new")
    assert losses("new")[:15] == pytest.approx(EXPECTED["encoders"]["losses"][:15], rel=1e-3)


def test_a_network_too_large_for_memory_is_refused_before_it_is_built(vidcap):
    assert "GB of memory" in vidcap("run", "base.yaml", "model.width=200000", fails=True)
