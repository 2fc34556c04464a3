import os
import signal
from pathlib import Path

import pytest

from tests.helpers import TINY, TINY_SEMI, load, same_weights
from tests.kill import survives_kills
from vidcap.methods import CaptionModule
from vidcap.runs.loggers import read_log

SEMI = ("SCSSL", "PseudoLabel", "PiModel", "MeanTeacher", "UDA", "LabelledOnly")
RUNS = {
    "Supervised": [
        "supervised_demo",
        *TINY,
        "model.random_view=true",
        "model.average_decay=0.9",
        "model.schedule=cosine",
    ],
    "APML": ["apml_demo", *TINY, "model.views_per_step=1", "data.num_workers=1", "trainer.accumulate_grad_batches=2"],
    **{name: ["sc_ssl_demo", *TINY_SEMI, f"model.class_path=vidcap.methods.{name}"] for name in SEMI},
}


@pytest.mark.parametrize("method", RUNS)
def test_a_signal_saves_and_the_resumed_run_equals_an_uninterrupted_one(method, vidcap, monkeypatch):
    arguments = [
        "run",
        *RUNS[method],
        "data.steps_per_epoch=6",
        "trainer.max_epochs=3",
        "trainer.log_every_n_steps=1",
        "--no-test",
    ]
    vidcap(*arguments, "run_dir=whole")
    signals = {2: signal.SIGTERM, 6: signal.SIGINT, 8: signal.SIGTERM}  # 6 is the end of an epoch

    def send(self, *_):
        if self.batches_done + 1 in signals:
            os.kill(os.getpid(), signals[self.batches_done + 1])
        start(self, *_)

    start, handlers = CaptionModule.on_train_batch_start, {s: signal.getsignal(s) for s in signals.values()}
    monkeypatch.setattr(CaptionModule, "on_train_batch_start", send)
    for number in signals.values():
        with pytest.raises(SystemExit) as stopped:
            vidcap(*arguments, "run_dir=parts")
        assert stopped.value.code == 128 + number
    vidcap(*arguments, "run_dir=parts")
    assert handlers == {s: signal.getsignal(s) for s in handlers}
    assert same_weights("whole", "parts") and load("whole/results.json") == load("parts/results.json")
    assert sorted(read_log(Path("parts/metrics.csv"))) == sorted(read_log(Path("whole/metrics.csv")))


def test_sigkill_at_random_moments(tmp_path):
    assert survives_kills(["apml_demo", *TINY, "trainer.max_epochs=6"], tmp_path, kills=3, seed=0).identical
