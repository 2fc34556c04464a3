import json
import logging
import random
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

import vidcap as api
from tests.helpers import EXAMPLE, REPOSITORY, load
from vidcap.errors import VidcapError
from vidcap.video.reader import read_frames

EXPECTED = load(EXAMPLE / "expected.json")["apml"]


def callers_state():
    from transformers.utils import logging as theirs

    loggers = [logging.getLogger(name) for name in (None, "vidcap")]
    return (
        [(logger.level, logger.propagate, list(logger.handlers)) for logger in loggers],
        (theirs.get_verbosity(), theirs.is_progress_bar_enabled()),
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
    )


def test_run_caption_score_and_compare_leave_the_caller_alone(example):
    before = callers_state()
    results = api.run("base.yaml", {"trainer.max_epochs": 1, "run_dir": Path("my #1"), "model.learning_rate": 1e-2})
    references = {}
    for entry in load("my #1/val_references.json"):
        references.setdefault(entry["image_id"], []).append(entry["caption"])
    captions = api.VideoCaptioner(results["folder"])(Path("clips", clip) for clip in references)
    scores = api.score(captions, list(references.values()), measures=["BERTScore=bert"])
    records = api.compare([EXPECTED["run"], results], split="val")
    assert callers_state() == before

    assert scores["CIDEr"] == pytest.approx(results["val"]["CIDEr"]) and "BERTScore" in scores
    baseline, ours = (record for record in json.loads(json.dumps(records)) if record["metric"] == "CIDEr")
    assert ours["difference"] == pytest.approx(scores["CIDEr"] - baseline["mean"])


def test_mistakes_are_named():
    with pytest.raises(VidcapError, match="did you mean 'apml_demo'"):
        api.run("apml_dmo")
    with pytest.raises(VidcapError, match="is one string"):
        api.score("a cat", ["a cat"])
    with pytest.raises(VidcapError, match="1 captions for 2"):
        api.score(["a cat"], ["a cat", "a dog"])


@pytest.mark.parametrize("consensus", [0, 6])
def test_n_best_opens_with_the_caption(consensus, example):
    captioner = api.VideoCaptioner(EXPECTED["run"], consensus=consensus)
    frames = read_frames(Path("clips/clip9.mp4"), 3)
    ranking = captioner.n_best(frames, 3)
    texts, scores = zip(*ranking, strict=True)
    assert texts[0] == captioner(list(frames)) and len(set(texts)) == len(texts) > 1
    assert list(scores) == sorted(scores, reverse=True) and captioner.n_best(["clips/clip9.mp4"], 3) == [ranking]


@pytest.mark.slow
def test_the_tutorial_runs():
    import nbclient
    import nbformat

    notebook = nbformat.read(REPOSITORY / "docs/tutorial.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=".", timeout=600)
    assert load(next(Path("runs/supervised_demo").glob("*/results.json")))["test"]["CIDEr"] > 0
