"""Settings that follow the size of the data."""

import pytest
import torch

from vidcap.core.sizes import auto_batch_size, auto_learning_rate, auto_width
from vidcap.methods import CaptionModule
from vidcap.trained import TrainedModel

AUTO = "model.width=auto", "model.learning_rate=auto", "data.batch_size=auto", "data.steps_per_epoch=null"


@pytest.mark.parametrize(
    ("captions", "width", "rate", "batch"),
    [(1, 192, 6.7e-3, 8), (12_000, 192, 6.7e-3, 128), (63_020, 320, 4e-3, 256), (10**7, 512, 2.5e-3, 256)],
)
def test_the_rules_pass_through_the_tuned_settings_and_are_bounded(captions, width, rate, batch):
    assert (auto_width(captions), auto_batch_size(captions)) == (width, batch)
    assert auto_learning_rate(width) == pytest.approx(rate, rel=0.01)


def test_auto_trains_as_its_values_do(tiny, vidcap, monkeypatch):
    monkeypatch.setattr("vidcap.methods.network.auto_width", lambda captions: 200 + captions)
    stages = "stages=[{type: Supervised, share: 0.5, learning_rate: %s}]"
    vidcap("run", "tiny.yaml", *AUTO, stages % "auto", "run_dir=auto")
    given = "model.width=209", f"model.learning_rate={1.28 / 209}", "data.batch_size=8", "data.steps_per_epoch=2"
    vidcap("run", "tiny.yaml", *given, stages % (1.28 / 209), "run_dir=given")
    torch.testing.assert_close(TrainedModel.load("auto").weights, TrainedModel.load("given").weights, rtol=0, atol=0)
    assert CaptionModule.load_from_checkpoint("auto").peak_rate == 1.28 / 209
    vidcap("decode", "auto", "model.beam_size=2", "run_dir=decoded")
    assert TrainedModel.load("decoded").architecture["width"] == 209


def test_the_width_is_that_of_the_model_to_start_from(tiny, vidcap):
    vidcap("run", "tiny.yaml", "model.width=12", "run_dir=first")
    vidcap("run", "tiny.yaml", *AUTO, "model.init_from=first", "run_dir=second")
    assert TrainedModel.load("second").architecture["width"] == 12


def test_another_optimiser_needs_a_rate(tiny, vidcap):
    assert "set optimizer.lr" in vidcap("run", "tiny.yaml", *AUTO, "optimizer=SGD", fails=True)
