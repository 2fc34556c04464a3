"""Which weights a run ends with."""

from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch

from tests.helpers import load, weights
from tests.runs.conftest import signal_at, write_clips
from vidcap.runs.metrics_log import read_log

pytestmark = pytest.mark.usefixtures("tiny")
RUN = ["run", "tiny.yaml", "run_dir=run"]


def curve(key):
    return {step + 1: value for step, name, value in read_log(Path("run/metrics.csv")) if name == key}


@pytest.mark.parametrize(("clips", "settings"), [(1, []), (3, []), (3, ["monitor=CIDEr"])])
def test_few_clips_or_a_tie_go_by_perplexity(clips, settings, vidcap):
    write_clips("few", splits=("train",) * 9 + ("val",) * clips)
    vidcap(*RUN, "data.root=few", "trainer.max_epochs=8", *settings)
    results, perplexity, cider = load("run/results.json"), curve("val/perplexity"), curve("val/CIDEr")
    assert ("CIDEr" in results["val"]) == (clips > 1)
    tied = [step for step in cider if cider[step] == max(cider.values())] if settings else list(perplexity)
    assert len(tied) > 1 and results["step"] == min(tied, key=perplexity.get) != tied[0]
    assert load("run/val_predictions.json")[0]["caption"].endswith("is outside")


def test_many_clips_go_by_cider_and_monitor_may_name_the_last(vidcap):
    write_clips("many", splits=("train",) * 9 + ("val",) * 100)
    vidcap(*RUN, "data.root=many")
    assert torch.load("run/checkpoints/last.ckpt")["callbacks"]["Checkpoints"]["monitor"] == "CIDEr"
    vidcap("run", "tiny.yaml", "monitor=last", "model.learning_rate=0", "run_dir=last")
    assert load("last/results.json")["step"] == 8


class StopsBetweenValidations(pl.Callback):
    def on_train_epoch_end(self, trainer, module):
        trainer.should_stop = trainer.current_epoch == 2


def test_weights_that_a_callback_stops_at_are_validated(vidcap):
    stopping = f"trainer.callbacks=[{__name__}.StopsBetweenValidations]"
    vidcap(*RUN, stopping, "trainer.max_epochs=9", "trainer.check_val_every_n_epoch=2")
    assert list(curve("val/perplexity")) == [8, 12] and load("run/results.json")["step"] == 12


def test_a_moving_average_is_what_is_validated_kept_and_resumed(vidcap, monkeypatch):
    arguments = ["run", "tiny.yaml", "trainer.callbacks=[{class_path: EMAWeightAveraging, decay: 0.5}]"]
    vidcap(*arguments, "run_dir=run")
    vidcap("run", "tiny.yaml", "run_dir=plain")
    last, key = torch.load("run/checkpoints/last.ckpt"), "captioner.embedding.weight"
    assert torch.equal(last["current_model_state"][key], weights("plain")[key])
    assert torch.equal(weights("run", "best")[key], last["state_dict"][key])
    assert not torch.allclose(last["state_dict"][key], weights("plain")[key])
    assert load("run/results.json")["val"]["perplexity"] == pytest.approx(curve("val/perplexity")[8])

    signal_at(monkeypatch, {6: 15})
    with pytest.raises(SystemExit):
        vidcap(*arguments, "run_dir=parts")
    vidcap(*arguments, "run_dir=parts")
    assert torch.equal(weights("parts", "best")[key], weights("run", "best")[key])


class KeepsEpochs(pl.Callback):
    def on_train_epoch_start(self, trainer, module):
        torch.save(module.captioner.embedding.weight.detach(), f"start{trainer.current_epoch}.pt")


def test_stochastic_weight_averaging_gives_the_mean_of_its_epochs(vidcap, monkeypatch):
    averaging = "{class_path: StochasticWeightAveraging, swa_lrs: 0.01, swa_epoch_start: 2}"
    arguments = [*RUN, f"trainer.callbacks=[{averaging}, {__name__}.KeepsEpochs]", "trainer.max_epochs=4"]
    signal_at(monkeypatch, {12: 15})
    with pytest.raises(SystemExit):
        vidcap(*arguments)
    vidcap(*arguments)
    mean = torch.stack([torch.load(f"start{epoch}.pt") for epoch in (1, 2, 3)]).mean(0)
    torch.testing.assert_close(weights("run", "best")["captioner.embedding.weight"], mean)


def test_long_captions_are_learned_and_written_whole(vidcap):
    caption = " ".join(f"the{index}" if index % 3 else ("the", "and", "with")[index % 9 // 3] for index in range(45))
    captions = Path("clips/captions.csv")
    captions.write_text(captions.read_text().replace("is outside", caption))
    vidcap(
        *RUN,
        "data.max_words=null",
        "model.width=32",
        "model.dropout=0",
        "data.steps_per_epoch=40",
        "model.learning_rate=0.02",
    )
    assert all(entry["caption"].endswith(caption) for entry in load("run/val_predictions.json"))
