import json
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.helpers import EXAMPLE, SMALL_BERT, load
from vidcap.core.clip import Clip
from vidcap.evaluation.measures import Measure
from vidcap.features import pretrained as precision
from vidcap.video.reader import read_frames
from vidcap.video.views import Framing

RUN = load(EXAMPLE / "expected.json")["apml"]["run"]
BOTH = ["--measure", "BERTScore=bert", "--measure", "clipscore=siglip"]


@pytest.mark.parametrize(
    ("model", "layer"), [(SMALL_BERT, None), pytest.param("FacebookAI/roberta-base", 10, marks=pytest.mark.slow)]
)
def test_bert_score_is_torchmetrics_best_over_the_references(model, layer):
    from torchmetrics.functional.text import bert_score

    captions = {"a": "a man is slicing an onion", "b": "two dogs play", "c": ""}
    references = {"a": ["someone cuts a vegetable", "a cat sleeps"], "b": ["puppies are playing in a yard"], "c": ["x"]}
    clips = [Clip(name, "test", texts) for name, texts in references.items()]
    for _ in ("computed", "cached"):
        ours = Measure("BERTScore", model).by_clip([captions], clips)[0]
        assert ours[2] == 0
    for value, name in zip(ours, "ab", strict=False):
        pairs = [bert_score([captions[name]], [text], model, layer)["f1"] for text in references[name]]
        assert value == pytest.approx(100 * float(max(pairs)), abs=1e-2)


def test_clip_score_is_the_models_own_cosine(example, monkeypatch):
    from transformers import AutoModel, AutoTokenizer

    monkeypatch.setattr(precision, "fastest", lambda _: torch.float32)
    clips = [Clip(str(index), "test", video=Path(f"clips/clip{index}.mp4")) for index in range(6)]
    systems = [{clip.id: text for clip in clips} for text in ("a cat is running", "the dog", "bird eating outside")]
    ours = Measure("CLIPScore", "siglip").by_clip(systems, clips)

    model, tokenizer = AutoModel.from_pretrained("siglip"), AutoTokenizer.from_pretrained("siglip")
    length = model.config.text_config.max_position_embeddings
    texts = tokenizer([each["0"] for each in systems], padding="max_length", max_length=length, return_tensors="pt")
    expected = []
    for clip in clips:
        with torch.no_grad():
            output = model(texts["input_ids"], Framing(3, 16).resize(read_frames(clip.video, 3)) / 127.5 - 1)
        expected.append(100 * (output.text_embeds @ output.image_embeds.T).mean(1).clamp(min=0))
    np.testing.assert_allclose(ours.T, np.stack(expected), atol=0.05)  # as the store is in fp16
    assert ours.max() > 5


def test_runs_score_and_compare_agree_and_name_their_models(example, vidcap):
    out = vidcap("decode", RUN, "run_dir=beam", "model.consensus=0", "measures=[BERTScore=bert,CLIPScore=siglip]")
    results = load("beam/results.json")
    assert results["measures"]["CLIPScore"] == {"model": "siglip", "own_backbone": True}
    assert "CLIPScore is by siglip, which is also a backbone of this model" in out

    files = ["beam/val_predictions.json", "--references", "beam/val_references.json", *BOTH]
    assert "name their folder with --videos" in vidcap("score", *files, fails=True)
    scores = json.loads(vidcap("score", *files, "--videos", "clips", "--json"))
    table = vidcap("compare", RUN, "beam", "--split", "val", *BOTH)
    for name in ("BERTScore", "CLIPScore"):
        assert scores[name] == pytest.approx(results["val"][name])
        assert f"Δ {name}" in table and f"{scores[name]:.1f}" in table.splitlines()[2]
    assert scores["measures"] == {"BERTScore": "bert", "CLIPScore": "siglip"}


def test_a_finished_run_gains_a_measure_without_training_again(example, vidcap):
    vidcap("run", "apml.yaml", "measures=[BERTScore=bert]")
    assert "This run is finished" in vidcap.err and 0 < load(f"{RUN}/results.json")["val"]["BERTScore"] <= 100.001
    assert "did you mean 'BERTScore'" in vidcap("run", "apml.yaml", "measures=[BERTScor]", fails=True)
