"""Loading, exporting and decoding models, on the pinned runs and their twelve clips."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.helpers import EXAMPLE, load
from vidcap.errors import VidcapError
from vidcap.inference import VideoCaptioner
from vidcap.trained import TrainedModel, locations
from vidcap.video.reader import read_frames

EXPECTED = load(EXAMPLE / "expected.json")["apml"]
RUN = EXPECTED["run"]
VIDEOS = [f"clips/clip{index}.mp4" for index in range(12)]

pytestmark = pytest.mark.usefixtures("example")


def captions(folder, split="val_"):
    return {entry["image_id"]: entry["caption"] for entry in load(f"{folder}/{split}predictions.json")}


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def other_data(split, clips=range(4, 12)):
    """Renamed copies of some clips, with other captions. The first eight of the twelve are training clips."""
    Path("other").mkdir(exist_ok=True)
    for index in clips:
        shutil.copy(VIDEOS[index], f"other/copy{index}.mp4")
    rows = [f"copy{index},zebra number {index},{split}" for index in clips]
    Path("other/captions.csv").write_text("\n".join(["video,caption,split", *rows]))
    return "data.root=other"


def test_an_export_captions_scores_and_starts_a_run_with_its_run_deleted(vidcap):
    vidcap("export", "runs/apml", "model")
    cider = load(f"{RUN}/results.json")["val"]["CIDEr"]
    shutil.rmtree("runs")
    assert sorted(path.name for path in Path("model").iterdir()) == ["README.md", "config.json", "model.safetensors"]
    assert f"| {cider:.1f} |" in Path("model/README.md").read_text()

    before = list(sys.path)
    assert VideoCaptioner("model")(VIDEOS) == EXPECTED["captions"] and sys.path == before
    vidcap("decode", "model", "run_dir=decoded")
    assert captions("decoded") == EXPECTED["val"]
    vidcap(
        "fit",
        "--config=apml.yaml",
        "model.init_from=model",
        "model.learning_rate=0",
        "trainer.max_steps=1",
        "run_dir=next",
    )
    ours, theirs = TrainedModel.load("next").weights, TrainedModel.load("model").weights
    assert torch.equal(ours["decoders.1.norm.weight"], theirs["decoders.1.norm.weight"])
    assert "holds other files" in vidcap("export", "next", "clips", fails=True)


def test_a_hub_name_is_fetched_at_one_revision(monkeypatch):
    TrainedModel.load(RUN).export("snapshots/abc123")
    asked = []

    def download(name, file, revision):
        asked.append((name, file, revision))
        return f"snapshots/abc123/{file}"

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert VideoCaptioner("someone/captioner")(VIDEOS[0]) == EXPECTED["captions"][0]
    assert set(asked) == {
        ("someone/captioner", "config.json", None),
        ("someone/captioner", "model.safetensors", "abc123"),
    }
    assert not any(map(locations.is_hub_name, ["runs/typo", "clips/typo", "a/b/c", "model", "./a", "a/best.ckpt"]))


@pytest.mark.parametrize("place", ["decoder", "source"])
def test_an_export_runs_no_foreign_code_unless_it_is_trusted(place, vidcap, monkeypatch):
    vidcap("export", RUN, "model")
    config = load("model/config.json")
    spec = config["architecture"]["decoders"][0] if place == "decoder" else config["data"]["recipes"]["appearance"]
    spec["type"] = f"my_{place}.{'GRU' if place == 'decoder' else 'ImageBackbone'}"
    Path("model/config.json").write_text(json.dumps(config))
    Path(f"my_{place}.py").write_text(
        "from vidcap.models.recurrent import GRU\n"
        "from vidcap.features.backbones import ImageBackbone\n"
        "open('ran', 'w').close()"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    for arguments in (
        ["caption", "model", VIDEOS[0]],
        ["decode", "model"],
        ["run", "apml.yaml", "model.init_from=model"],
    ):
        assert "--trust" in vidcap(*arguments, fails=True) and not Path("ran").exists()
    if place == "decoder":
        assert vidcap("caption", "model", VIDEOS[0], "--trust").endswith(f"{EXPECTED['captions'][0]}\n")


def test_missing_weights_are_never_replaced_by_random_ones(vidcap):
    vidcap("export", RUN, "model")
    tensors = load_file("model/model.safetensors")
    save_file({key: value.clone() for key, value in tensors.items() if "heads.1" not in key}, "model/model.safetensors")
    assert "lacks the weights heads.1.weight" in vidcap("caption", "model", VIDEOS[0], fails=True)

    checkpoint = torch.load(f"{RUN}/checkpoints/best.ckpt")
    del checkpoint["state_dict"]["averaged.heads.1.weight"]
    torch.save(checkpoint, "cut.ckpt")
    for arguments in (
        ["validate", "--config=apml.yaml", "--ckpt_path=cut.ckpt"],
        ["run", "apml.yaml", "model.init_from=cut.ckpt"],
        ["export", "cut.ckpt", "again"],
    ):
        assert "lacks the weights heads.1.weight" in vidcap(*arguments, fails=True)


def test_decode_equals_validate_and_leaves_the_run_untouched(vidcap):
    before = contents(RUN)
    output = vidcap("decode", "runs/apml", "model.consensus=0", "model.beam_size=1")
    (folder,) = Path("runs/apml_decoded").iterdir()
    assert contents(RUN) == before and captions(folder) != EXPECTED["val"]
    vidcap(
        "validate",
        "--config=apml.yaml",
        "--ckpt_path",
        RUN,
        "model.consensus=0",
        "model.beam_size=1",
        "run_dir=lightning",
    )
    assert load(folder / "results.json")["systems"] == load("lightning/results.json")["systems"]

    assert (
        vidcap("decode", "runs/apml", "model.consensus=0", "model.beam_size=1") == output
        and "Decoding" not in vidcap.err
    )
    assert "cannot change model.width" in vidcap("decode", RUN, "model.width=4", fails=True)
    assert "holds a trained run" in vidcap("decode", RUN, f"run_dir={RUN}", "--fresh", fails=True)
    assert "not of" in vidcap("decode", f"{RUN}/checkpoints/last.ckpt", f"run_dir={folder}", fails=True)
    assert contents(RUN) == before


@pytest.mark.parametrize("command", [["decode", RUN], ["validate", "--config=apml.yaml", f"--ckpt_path={RUN}"]])
def test_consensus_keeps_the_models_own_idf_on_other_data(command, vidcap):
    vidcap(*command, other_data("val", range(12)), "run_dir=elsewhere")
    assert [captions("elsewhere")[f"copy{index}"] for index in range(12)] == EXPECTED["captions"]
    assert load("elsewhere/results.json")["val"]["seen_in_training"] is None  # as format 1 does not say


def test_an_old_checkpoint_without_an_idf_takes_it_from_its_own_data_only(vidcap):
    run = load("expected.json")["encoders"]["run"]
    vidcap("decode", run, "model.consensus=4", "run_dir=own")
    assert len(captions("own")) == 4
    Path("clips/captions.csv").write_text(Path("clips/captions.csv").read_text().replace("cat", "lion"))
    assert "word frequencies" in vidcap("decode", run, "model.consensus=4", fails=True)


def test_clips_that_the_model_was_trained_on_are_flagged_by_content(vidcap):
    vidcap("run", "base.yaml", "trainer.max_steps=1", "run_dir=first")
    assert load("first/results.json")["val"]["seen_in_training"] == 0 and "inflated" not in vidcap.out
    vidcap("export", "first", "model")
    assert "trained on 4 of these" in vidcap("decode", "model", other_data("val"), "model.consensus=2")
    assert "trained on 4 of these" in vidcap("validate", "--ckpt_path=first", "data.root=other")

    Path("other/captions.csv").write_text(
        "video,caption,split\ncopy4,a,val\ncopy8,b,val\ncopy9,c,train\ncopy10,c,train"
    )
    second = ["model.init_from=first", "data.root=other", "trainer.max_steps=1"]
    assert "trained on 1 of these" in vidcap("run", "base.yaml", *second)


def test_the_natural_calls_work():
    captioner = VideoCaptioner(Path("runs/apml"))
    assert captioner(read_frames(Path(VIDEOS[1]), 4)) == captioner(Path(VIDEOS[1])) == EXPECTED["captions"][1]
    assert captioner([]) == []
    with pytest.raises(VidcapError, match="RGB"):
        captioner(np.zeros((4, 3, 8, 8), np.float32))
    with pytest.raises(VidcapError, match="keeps the prompt"):
        VideoCaptioner("runs/apml", prompt="What?")


@pytest.mark.slow
def test_captioning_imports_no_lightning():
    script = "import sys, vidcap.cli; assert not vidcap.cli.main(); assert 'pytorch_lightning' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, "caption", RUN, VIDEOS[0]], check=True)
