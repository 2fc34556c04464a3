import json
import shutil
from pathlib import Path

import pytest
import torch

from tests.helpers import SMALL, TINY, TINY_SEMI, load, noise_video, same_weights, user_folder, weights
from tests.runs.conftest import scores
from vidcap.core.files import cache_dir
from vidcap.decoding import search
from vidcap.errors import VidcapError
from vidcap.methods import APML, CaptionModule, Supervised
from vidcap.metrics import java
from vidcap.runs.metrics_log import read_log

LEARNS = [*TINY, "model.learning_rate=0.02", "trainer.max_epochs=5"]


def captions(path):
    return {entry["image_id"]: entry["caption"] for entry in load(path)}


def test_from_videos_to_scores_then_nothing_is_redone(vidcap):
    output = vidcap("run", "apml_demo", *LEARNS)
    (run,) = Path("runs/apml_demo").glob("seed0-*")
    results = load(run / "results.json")
    best = min(("decoder0", "decoder1"), key=lambda name: results["systems"][name]["val"]["perplexity"])
    assert results["test"] == results["systems"][best]["test"] and results["test"]["clips"] == 7
    logged = [value for _, key, value in read_log(run / "metrics.csv") if key == "val/perplexity"]
    assert results["val"]["perplexity"] == pytest.approx(min(logged))
    assert list(results["seconds"]) == ["features", "model setup", "training", "validation", "test"]
    assert output.splitlines()[-1].startswith("Time: ")
    assert output.splitlines()[-3].startswith("In validation: ")
    assert f"perplexity {results['val']['perplexity']:.3f}" in output.splitlines()[-3]
    for stage in ("Preparing features", "Training", "Validating", "Testing"):
        assert f"{stage} on " in vidcap.err
    assert results["figures"]["mask_accuracy"] > results["figures"]["mask_chance"] + 0.15
    scored = json.loads(vidcap("score", run / "predictions.json", "--references", run / "references.json", "--json"))
    assert results["test"].pop("seen_in_training") == 0 and results["test"].pop("perplexity") > 1
    written = captions(run / "predictions.json").values()
    assert results["test"].pop("distinct_captions") == pytest.approx(len(set(written)) / len(written))
    assert {key: scored[key] for key in results["test"]} == pytest.approx(results["test"])

    def stamps():
        files = [*run.rglob("*"), *(cache_dir() / "features").rglob("*")]
        return {
            path: path.stat().st_mtime_ns for path in files if path.name not in ("run.json", ".lock", "manifest.json")
        }

    before = stamps()
    assert vidcap("run", "apml_demo", *LEARNS) == output and str(run) in output
    assert vidcap("run", run / "config.yaml") == output and stamps() == before

    shutil.copy(run / "checkpoints/best.ckpt", "alone.ckpt")
    videos = [cache_dir() / f"demo/{clip}.mp4" for clip in captions(run / "predictions.json")]
    lines = map(json.loads, vidcap("caption", "alone.ckpt", *videos, "--json").splitlines())
    assert {Path(line["video"]).stem: line["caption"] for line in lines} == captions(run / "predictions.json")
    Path("bad.mp4").touch()
    assert "bad.mp4" in vidcap("caption", run, "bad.mp4", videos[0], fails=True) and videos[0].name in vidcap.out

    module = CaptionModule.load_from_checkpoint(run, beam_size=2)
    assert type(module) is APML and module.search.beam_size == 2 and module.masker is not None
    assert torch.equal(module.captioner.embedding.weight, weights(run, "best")["captioner.embedding.weight"])


def test_lightning_subcommands_share_the_run_and_the_command_line_wins(vidcap, monkeypatch):
    arguments = ["--config", "supervised_demo", *(f"--{override}" for override in LEARNS)]
    assert "run `vidcap fit` first" in vidcap("test", *arguments, fails=True)
    for subcommand in ("fit", "validate", "test"):
        vidcap(subcommand, *arguments)
    (run,) = Path("runs/supervised_demo").iterdir()
    assert {"val", "test"} <= load(run / "results.json").keys()
    other = [
        "--ckpt_path",
        run / "checkpoints/best.ckpt",
        "--model.init_args.beam_size",
        "8",
        "--model.length_penalty=9",
    ]
    searches, beam = set(), search.beam_search
    monkeypatch.setattr(
        search, "beam_search", lambda members, *options: searches.add(options) or beam(members, *options)
    )
    vidcap("predict", *arguments, *other, "--run_dir=wide", "--data.min_word_count=1000")
    assert searches == {(8, 9.0, 0.0)}
    assert all(" " in caption for caption in captions("wide/predictions.json").values())  # the checkpoint's words
    assert "model.width=16, not 32" in vidcap("test", *arguments, *other, "--model.width=32", fails=True)
    assert "'appearance' differ: size is 32" in vidcap(
        "test", *arguments, *other, "--data.features.appearance.size=48", fails=True
    )


def test_the_same_seed_gives_the_same_weights_whatever_the_workers(vidcap):
    for name, extra in (("a", "data.num_workers=0"), ("b", "data.num_workers=2"), ("c", "seed=1")):
        vidcap("run", "sc_ssl_demo", *TINY_SEMI, "model.views_per_step=1", extra, f"run_dir={name}", "--no-test")
    assert same_weights("a", "b") and scores("a") == scores("b") and not same_weights("a", "c")


def test_fine_tuning_extends_the_vocabulary_and_runs_form_ensembles(vidcap):
    for seed in (0, 1):
        vidcap(
            "run",
            "supervised_demo",
            *TINY,
            "model.random_view=true",
            f"seed={seed}",
            f"run_dir=seed{seed}",
            "--no-test",
        )
    tuning = [
        f"data.root={user_folder('mine')}",
        "data.steps_per_epoch=1",
        "trainer.max_epochs=1",
        "model.learning_rate=0",
    ]
    vidcap("run", "apml_folder", *SMALL, *tuning, "model.init_from=seed0", "run_dir=tuned")
    old, new = (CaptionModule.load_from_checkpoint(run).captioner for run in ("seed0", "tuned"))
    known = len(old.tokenizer)
    assert new.tokenizer.words[:known] == old.tokenizer.words and "cat" in new.tokenizer.words[known:]
    assert torch.equal(new.heads[1].weight[:known], old.heads[0].weight)
    assert torch.equal(new.decoders[1].from_word.weight, old.decoders[0].from_word.weight)

    overrides = [f"--{override}" for override in (*TINY, "model.ensemble_with=[seed1]", "run_dir=both")]
    vidcap("validate", "--config", "supervised_demo", "--ckpt_path", "seed0", *overrides)
    clip, expected = captions("both/val_predictions.ensemble.json").popitem()
    assert vidcap("caption", "seed0", cache_dir() / f"demo/{clip}.mp4", "--with", "seed1").endswith(f"\t{expected}\n")
    assert "another vocabulary" in vidcap("caption", "seed0", "mine", "--with", "tuned", fails=True)


def test_a_nan_stops_the_run_names_the_term_and_keeps_the_checkpoint(tiny, vidcap, monkeypatch):
    original = Supervised.cross_entropy
    monkeypatch.setattr(Supervised, "cross_entropy", lambda self, *a: original(self, *a) / (self.batches_done != 6))
    assert "first in: cross_entropy" in vidcap("run", "tiny.yaml", "run_dir=run", "checkpoint_minutes=0", fails=True)
    assert all(value.isfinite().all() for name in ("last", "best") for value in weights("run", name).values())


def test_java_is_checked_first_and_its_death_keeps_the_predictions(vidcap, monkeypatch):
    def die(*_):
        raise VidcapError("Java (METEOR) stopped early")

    arguments = ["run", "supervised_demo", *TINY, "run_dir=run"]
    with monkeypatch.context() as patch:
        patch.setenv("VIDCAP_JAVA", "nowhere")
        java.ptb_tokenize.cache_clear()
        assert "cannot start Java" in vidcap(*arguments, fails=True) and not Path("run").exists()
    with monkeypatch.context() as patch:
        patch.setattr(java, "meteor", die)
        vidcap(*arguments, fails=True)
    assert len(load("run/predictions.json")) == 7 and "test" not in load("run/results.json")
    vidcap(*arguments)
    assert "Epoch" not in vidcap.err and load("run/results.json")["test"]["METEOR"] > 0


def test_a_pickle_is_not_loaded(vidcap):
    torch.save({"vidcap": {"format": 1}, "object": Path("x")}, "pickled.ckpt")
    torch.save({"state_dict": {}}, "foreign.ckpt")
    Path("cut.ckpt").write_bytes(Path("foreign.ckpt").read_bytes()[:200])
    for name, cause in (("pickled", "pickled objects"), ("foreign", "vidcap did not write it"), ("cut", "damaged")):
        assert cause in vidcap("caption", f"{name}.ckpt", noise_video("v.mp4", 0), fails=True)


def test_chinese_goes_through_training_wandb_and_caption(vidcap, monkeypatch, unused_host):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_BASE_URL", f"http://{unused_host}")
    monkeypatch.setenv("WANDB_DATA_DIR", "replaced")
    rows = [f"clip{index},一只猫在草地上奔跑。" for index in range(8)]
    (user_folder("mine") / "captions.csv").write_text("\n".join(["video,caption", *rows]), encoding="utf-8")
    arguments = [
        "run",
        "supervised_folder",
        *SMALL,
        "data.root=mine",
        "model.learning_rate=0.02",
        "trainer.max_epochs=1",
    ]
    assert "choose 'zh'" in vidcap(*arguments, fails=True)
    vidcap(*arguments, "data.language=zh", "data.steps_per_epoch=200", "wandb.log_captions=true", "run_dir=run")
    assert json.loads(vidcap("caption", "run", "mine/clip0.mp4", "--json"))["caption"] == "一只猫在草地上奔跑"
    (table,) = Path("run/wandb").glob("offline-run-*/files/media/table/**/*.json")
    assert "一只猫在草地上奔跑" in load(table)["data"][0]
