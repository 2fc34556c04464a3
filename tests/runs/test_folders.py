"""Finished work is found again, and never passed off as something else."""

import json
import shutil
import signal
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from tests.helpers import SMALL, load, same_weights, user_folder
from tests.runs.conftest import only_run, signal_at, write_clips
from tests.video.test_pictures import UPRIGHT, write_turned
from vidcap.config.experiment import load_experiment, parse_override
from vidcap.core import code as code_hash
from vidcap.core.files import digest
from vidcap.errors import VidcapError
from vidcap.runs.identity import essentials, run_folder
from vidcap.runs.metrics_log import read_log
from vidcap.runs.staleness import check_finished

pytestmark = pytest.mark.usefixtures("tiny")
RUN = ["run", "tiny.yaml"]


def experiment(*overrides):
    return load_experiment(["tiny.yaml"], map(parse_override, overrides))


def edit_record(run, remove=(), **values):
    record = {key: value for key, value in load(Path(run, "run.json")).items() if key not in remove}
    Path(run, "run.json").write_text(json.dumps(record | values))


def unfinish(run):
    """As if it had been stopped after its last checkpoint."""
    edit_record(run, fitted=False)
    Path(run, "results.json").unlink()


def test_a_run_folder_is_never_reused_for_something_else(vidcap):
    arguments = [*RUN, "run_dir=run"]
    vidcap(*arguments)
    assert check_finished(experiment("run_dir=run")) == []
    assert "another model.dropout" in vidcap(*arguments, "model.dropout=0", fails=True)
    assert "add ckpt_path=" in vidcap(*arguments, "trainer.max_epochs=3", fails=True)
    assert "not a run folder" in vidcap(*arguments, "run_dir=clips", "--fresh", fails=True)
    with FileLock("run/.lock"):
        assert "already in progress" in vidcap(*arguments, fails=True)

    edit_record("run", code="other")
    vidcap(*arguments)
    (warning,) = check_finished(experiment("run_dir=run"))
    assert "other source code" in warning and warning in vidcap.err

    write_clips("others", ("lion", "dog", "bird"))
    assert "inputs have changed" in vidcap(*arguments, "data.root=others", fails=True)
    shutil.copy("others/captions.csv", "clips")
    assert "inputs have changed" in vidcap(*arguments, fails=True)
    with pytest.raises(VidcapError, match="inputs have changed"):
        check_finished(experiment("run_dir=run"))
    vidcap(*arguments, "--fresh")
    assert len(list(Path("run").glob("replaced-*/checkpoints/best.ckpt"))) == 1
    assert "lion" in Path("run/val_references.json").read_text()


@pytest.mark.parametrize("released", [False, True], ids=["today's", "0.1.0"])
def test_another_spelling_or_moved_data_finds_the_run(released, vidcap, tmp_path):
    vidcap(*RUN)
    run = only_run().absolute()
    if released:
        edit_record(run, remove=["started", "seconds", "places"])
    Path("link").symlink_to("clips")
    for root in ("./clips/", tmp_path / "clips", "link", "runs/../clips"):
        assert run_folder(experiment(f"data.root={root}"))[0].path == run

    write_clips("others", ("lion", "dog", "bird"))
    Path("clips").rename("moved")
    assert not run_folder(experiment("data.root=others"))[0].exists
    unfinish(run)
    assert str(run) in vidcap(*RUN, "data.root=moved") and "Epoch" not in vidcap.err
    assert str(run) in vidcap("validate", "--ckpt_path", run)


def test_a_starting_checkpoint_is_known_by_its_content(vidcap):
    vidcap(*RUN, "run_dir=first")
    vidcap(*RUN, "model.init_from=first")
    vidcap(*RUN, "model.init_from=./first/")
    assert "finished" in vidcap.err
    shutil.copy("first/checkpoints/last.ckpt", "first/checkpoints/best.ckpt")
    assert "inputs have changed" in vidcap(*RUN, "model.init_from=./first/", fails=True)


def test_a_released_run_with_an_appended_flag_is_found(vidcap):
    """Release 0.1.0 hashed the flag as it was typed."""
    flag = "--trainer.callbacks+=LearningRateMonitor"
    vidcap("fit", "--config", "tiny.yaml", flag)
    settings = essentials(experiment()) | {"arguments": [flag]}
    run = only_run().rename(f"runs/tiny/seed0-{digest(settings)[:8]}")
    edit_record(run, settings=settings | {"seed": 0})
    assert str(run) in vidcap("fit", "--config", "tiny.yaml", flag) and "finished" in vidcap.err
    assert not run_folder(experiment())[0].exists


def test_fresh_gets_past_a_damaged_record(vidcap):
    vidcap(*RUN, "trainer.max_epochs=1")
    record = only_run() / "run.json"
    for damage in (b"", b"\xff\x00", b"[]", b'{"format": 1}', None):
        record.unlink() if damage is None else record.write_bytes(damage)
        assert "--fresh" in vidcap(*RUN, "trainer.max_epochs=1", fails=True)
        assert not run_folder(experiment())[0].exists  # and other runs are not held up
        vidcap(*RUN, "trainer.max_epochs=1", "--fresh")
    assert len(list(only_run().glob("replaced-*/checkpoints/last.ckpt"))) == 5


def test_a_longer_run_is_told_of_a_shorter_one_and_can_go_on_from_it(vidcap):
    falling = ["model.learning_rate=0"]  # so that the first validation stays the best
    for settings in ([], falling):
        shutil.rmtree("runs", ignore_errors=True)
        vidcap(*RUN, *settings)
        short = only_run().absolute()
        vidcap(*RUN, *settings, "trainer.max_epochs=3")
        assert "a shorter one exists (trainer.max_epochs=2)" in vidcap.err and f"--ckpt_path={short}\n" in vidcap.err
        whole = run_folder(experiment(*settings, "trainer.max_epochs=3"))[0].path

        vidcap(*RUN, *settings, "trainer.max_epochs=3", f"--ckpt_path={short}", "run_dir=runs/on")
        assert "Epoch 3" in vidcap.err and "Epoch 2" not in vidcap.err and same_weights(whole, "runs/on")
        assert load("runs/on/results.json")["step"] == load(whole / "results.json")["step"]
        curves = [
            [row for row in read_log(Path(run, "metrics.csv")) if "best" not in row[1]] for run in (whole, "runs/on")
        ]
        assert curves[0] == curves[1]
    assert "runs/on\n" in vidcap("validate", "--ckpt_path", "runs/on")
    assert "model.init_from=" in vidcap(*RUN, f"--ckpt_path={whole}/checkpoints/best.ckpt", fails=True)


def test_lost_best_weights_are_never_replaced_silently(vidcap):
    vidcap(*RUN, "run_dir=run")
    Path("run/checkpoints/best.ckpt").unlink()
    assert "3 of 3" in vidcap(*RUN, "run_dir=run") and "has lost checkpoints/best.ckpt" in vidcap.err
    assert "best.ckpt is gone" in vidcap("validate", "--ckpt_path", "run", fails=True)
    Path("run/results.json").unlink()
    assert "best.ckpt is gone" in vidcap(*RUN, "run_dir=run", fails=True)
    edit_record("run", fitted=False)
    error = vidcap(*RUN, "run_dir=run", fails=True)
    assert "best.ckpt is gone" in error
    assert "3 of 3" in vidcap(*RUN, *error.split()[-2:])  # its last remedy


def test_scores_of_an_interrupted_run_are_not_kept_for_its_final_weights(vidcap, monkeypatch):
    signal_at(monkeypatch, {5: signal.SIGTERM})
    with pytest.raises(SystemExit):
        vidcap(*RUN, "run_dir=run")
    assert "3 of 3" in vidcap("validate", "--ckpt_path", "run")
    assert "3 of 3" not in vidcap("fit", "--ckpt_path", "run") and "Epoch 2" in vidcap.err
    assert "3 of 3" in vidcap(*RUN, "run_dir=run") and "Validating on" in vidcap.err


def test_scores_from_videos_that_were_misread_are_printed_with_a_warning(vidcap, monkeypatch):
    root = user_folder("mine")
    write_turned(root / "clip0.mp4", UPRIGHT, 0, mirrored=True)
    short = ["data.steps_per_epoch=1", "trainer.max_epochs=1"]
    arguments = ["run", "supervised_folder", *SMALL, *short, "data.root=mine", "run_dir=run"]
    with monkeypatch.context() as first_release:
        first_release.setattr("vidcap.features.video_names.misread_videos", lambda _: set())
        table = vidcap(*arguments).partition("Time")[0]
    edit_record("run", remove=["started", "seconds", "places"])
    assert vidcap(*arguments) == table and "misread or left out" in vidcap.err
    unfinish("run")
    assert "inputs have changed" in vidcap(*arguments, fails=True)


def test_the_code_hash_covers_the_users_modules_and_what_they_import(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(Path.cwd())])
    Path("own/deep").mkdir(parents=True)
    sources = {
        "own/__init__.py": "raise SystemExit('must not be imported')",
        "own/decoder.py": "import numpy\nfrom .deep import layers\ndef later():\n    import own_losses",
        "own/deep/layers.py": "from ..sizes import WIDTH",
        "own/sizes.py": "WIDTH = 1",
        "own_losses.py": "",
        "own_callbacks.py": "",
    }
    for name, text in (sources | {"own/unused.py": ""}).items():
        Path(name).write_text(text)
    settings = {"model.decoders": ["gru", {"type": "own.decoder.Own"}], "trainer.callbacks": ["own_callbacks.Own"]}

    hashes = [code_hash.code_digest(settings)]
    for name in (*sources, "own/unused.py"):
        Path(name).write_text(Path(name).read_text() + "\nCHANGED = 1")
        hashes.append(code_hash.code_digest(settings))
    assert len(set(hashes)) == len(sources) + 1 and hashes[-1] == hashes[-2]


def test_the_code_hash_covers_all_of_vidcap_that_a_run_imports():
    hashed = {file.resolve() for file in code_hash._vidcap_files()}
    reporting = ("vidcap.cli", "vidcap.studies", "vidcap.reports", "vidcap.experiments")
    names = [name for name in sys.modules if name.startswith("vidcap.") and not name.startswith(reporting)]
    assert "vidcap.data_modules.batches" in names
    assert {Path(sys.modules[name].__file__).resolve() for name in names} <= hashed
