import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from tests.helpers import user_folder
from tests.runs.test_config import config
from tests.tiny_models import SIZE, tiny_vision_language_model
from vidcap.config import recipes
from vidcap.core.run import Run

SMALL, MEDIUM, LARGE = "SmolVLM2-256M-Video-Instruct", "SmolVLM2-500M-Video-Instruct", "SmolVLM2-2.2B-Instruct"
FROM_SCRATCH = "siglip-base-patch16-224"


def listed(training, captions=1, text="a cat is eating"):
    """A folder whose videos are empty files, as choosing opens none of them."""
    Path("clips").mkdir()
    rows = ["video,caption,split"]
    for clip in range(training + 2):
        Path(f"clips/clip{clip}.mp4").touch()
        rows += [f"clip{clip}.mp4,{text} {each},{'train' if clip < training else 'val'}" for each in range(captions)]
    Path("clips/captions.csv").write_text("\n".join(rows))
    return "data.root=clips"


def backbone(experiment):
    (source,) = experiment.options("data")["features"].values()
    return source["model"].split("/")[1]


@pytest.fixture
def cpu(monkeypatch):
    monkeypatch.setattr(recipes, "default_device", lambda: torch.device("cpu"))


@pytest.mark.parametrize(
    ("clips", "captions", "expected"), [(40, 1, SMALL), (599, 6, SMALL), (600, 4, SMALL), (600, 5, FROM_SCRATCH)]
)
def test_the_numbers_of_training_clips_and_captions_decide(cpu, clips, captions, expected):
    experiment = config("best_folder", listed(clips, captions))
    assert backbone(experiment) == expected and experiment.name == "best_folder"
    assert f"{clips} training clips with {clips * captions:,} captions" in experiment.recipe


def test_paragraphs_get_a_pretrained_model_however_many_there_are(cpu):
    assert backbone(config("best_folder", listed(600, 5, "a cat is eating " * 12))) == SMALL


@pytest.mark.parametrize(("captions", "epochs"), [(1, 3), (16, 3), (20, 2), (42, 1)])
def test_an_adapter_sees_each_clip_about_three_times(cpu, captions, epochs):
    root = listed(10, captions)
    for overrides in ([], ["model.decoders=[lora]"]):
        assert config("best_folder", root, *overrides).config["trainer"]["max_epochs"] == epochs
    assert config("best_folder", root, "trainer.max_epochs=7").config["trainer"]["max_epochs"] == 7


@pytest.mark.parametrize(("words", "beams"), [(1, 3), (12, 1)])
def test_an_adapter_searches_paragraphs_greedily(cpu, words, beams):
    assert config("best_folder", listed(10, 1, "a cat is eating " * words)).options("model")["beam_size"] == beams


@pytest.mark.parametrize(("gib", "expected"), [(4, SMALL), (7.6, MEDIUM), (15.7, MEDIUM), (23.6, LARGE)])
def test_the_model_is_the_largest_that_the_gpu_holds(monkeypatch, gib, expected):
    monkeypatch.setattr(recipes, "default_device", lambda: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=gib * 2**30))
    root = listed(40)
    assert backbone(config("best_folder", root)) == expected
    assert backbone(config("best_folder", root, "trainer.accelerator=cpu")) == SMALL


@pytest.mark.parametrize("option", ["model.width=auto", "data.min_word_count=2", "stages=null", "model=APML"])
def test_an_option_of_the_small_model_gets_that_model(option):
    root = listed(40)
    assert config("best_folder", root, option).settings == config("grounded_folder", root, option).settings


def test_it_says_when_the_data_is_too_small_for_the_model_that_an_option_chose():
    root = listed(600, 5)
    assert "too few" not in config("best_folder", root, "model.dropout=0.1").recipe
    recipe = config("best_folder", root, "model.dropout=0.1", "data.labelled_clips=40").recipe
    assert "40 training clips with 200 captions are too few" in recipe and "model.decoders=[lora]" in recipe


def test_an_option_of_the_adapters_features_gets_the_adapter(cpu):
    experiment = config("best_folder", listed(600, 5), "data.features.tokens.precision=float32")
    assert backbone(experiment) == SMALL and experiment.options("data")["features"]["tokens"]["precision"] == "float32"


@pytest.mark.parametrize(
    "option", ["model.val_beam_size=2", "model.report=ensemble", "model.perplexity_captions=1", "model.compile=null"]
)
def test_an_option_of_validation_leaves_the_choice_alone(cpu, option):
    assert backbone(config("best_folder", listed(40), option)) == SMALL


def test_asking_for_an_adapter_gets_one_however_many_the_clips(cpu):
    assert backbone(config("best_folder", listed(600, 5), "model.decoders=[lora]")) == SMALL


def test_clips_without_a_video_do_not_count(cpu):
    root = listed(600, 5)
    for clip in range(40, 600):
        Path(f"clips/clip{clip}.mp4").unlink()
    experiment = config("best_folder", root, "data.max_missing=1")
    assert backbone(experiment) == SMALL and "40 training clips with 200 captions" in experiment.recipe


def test_a_file_that_extends_it_chooses_in_the_same_way(cpu):
    root = listed(40)
    Path("longer.yaml").write_text("extends: best_folder\ntrainer: {max_epochs: 9}\nmodel: {beam_size: 2}")
    longer = config("longer.yaml", root)
    assert backbone(longer) == SMALL and longer.config["trainer"]["max_epochs"] == 9
    Path("wider.yaml").write_text("extends: longer\nmodel: {width: 256}")
    assert backbone(config("wider.yaml", root)) == FROM_SCRATCH


@pytest.mark.parametrize("option", ["model.init_from=runs/apml", "model.ensemble_with=[runs/apml]"])
def test_it_matches_an_earlier_small_model_however_few_the_clips(example, option):
    assert backbone(config("best_folder", "data.root=clips", option)) == FROM_SCRATCH


def test_a_run_says_and_records_what_it_chose(vidcap, monkeypatch):
    user_folder(Path("clips"))
    tokens = {"model": str(tiny_vision_language_model("tiny")), "size": SIZE}
    preset = {"extends": "shared/adapter_cpu", "data": {"features": {"tokens": tokens}, "max_words": 6}}
    Path("tiny.yaml").write_text(json.dumps(preset))
    monkeypatch.setattr(recipes, "ADAPTERS", {"tiny.yaml": 0})
    vidcap("run", "best_folder", "data.root=clips", "trainer.max_steps=2")
    recorded = Run.find("runs/best_folder").record["recipe"]
    assert "adapts a pretrained model" in recorded and recorded in vidcap.out + vidcap.err
