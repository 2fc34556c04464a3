import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

from tests import textbook
from tests.decoding.test_search import DECODERS, EVERY
from tests.helpers import (
    SIGLIP,
    TINY,
    assert_close,
    built,
    data_info,
    load,
    random_clips,
    tiny_image_text_model,
    weights,
)
from vidcap.decoding.beam import beam_search
from vidcap.decoding.ensemble import members_of
from vidcap.features.texts import embed_phrases
from vidcap.methods import Supervised
from vidcap.models.grounding import Grounding


def test_evidence_is_standardised_similarity_and_stop_words_have_none():
    grounding = Grounding(replace(data_info(), words=["<end>", "<unk>", "cat", "the", "dog", "car"]), "x")
    clips, texts = random_clips(20, 1).to("cpu"), torch.randn(3, 6, generator=torch.Generator().manual_seed(0))
    grounding.fit(texts, [replace(clips, features={"x": half}) for half in clips.features["x"].chunk(2)])
    cosines = F.cosine_similarity(clips.features["x"][:, 0, :, None].float(), texts, dim=-1).mean(1)
    centred = cosines - cosines.mean(0) - cosines.mean(1, keepdim=True) + cosines.mean()
    ours = grounding.scores(grounding(clips))[:, 0]
    assert_close(ours[:, [2, 4, 5]], centred / centred.std(correction=0))
    assert not ours[:, [0, 1, 3]].any()


@pytest.mark.parametrize("team", [[0], [2], [0, 1, 2]])
def test_grounded_search_equals_brute_force(team):
    module = built(Supervised, data_info(words=5, max_words=4), decoders=DECODERS, grounding="x")
    captioner, clips = module.captioner.eval().requires_grad_(False), random_clips(6, 1)
    captioner.grounding.directions *= 10
    targets, real = textbook.pad(EVERY, module.device)
    found = beam_search(members_of(captioner, team, clips), 200, 1.0)
    for features, tokens in zip(clips.features["x"], found, strict=True):
        features = features.expand(len(EVERY), -1, -1)
        frames, evidence = textbook.encode(captioner, features), textbook.word_evidence(captioner, features)
        each = [textbook.logits(captioner, index, frames, targets, None, evidence) for index in team]
        each = [torch.cat([textbook.allowed(z[:, :1], True), textbook.allowed(z[:, 1:], False)], 1) for z in each]
        log_p = torch.stack(each).softmax(-1).mean(0).gather(2, targets[..., None])[..., 0].log()
        scores = (log_p * real).sum(1) / real.sum(1)
        assert scores[EVERY.index(tokens)] >= scores.max() - 1e-5
    assert len(set(map(tuple, found))) > 1


def test_siglips_words_point_at_real_clips_whose_captions_use_them(real):
    import h5py

    words = ["basketball", "cartoon", "kitchen", "car", "minecraft"]
    sentences = load(real("msrvtt1k/videodatainfo.json"))["sentences"]
    with h5py.File(real("msrvtt1k/siglip_plain.h5"), locking=False) as file:
        ids, frames = list(file), torch.stack([torch.from_numpy(file[clip][:]).float() for clip in file])
    similarity = F.normalize(frames, dim=-1).mean(1) @ embed_phrases(SIGLIP, words).T
    for word, nearest in zip(words, similarity.topk(5, dim=0).indices.T, strict=True):
        using = {each["video_id"] for each in sentences if word in each["caption"].split()}
        assert sum(ids[clip] in using for clip in nearest) >= 3, word


def test_a_grounded_checkpoint_captions_files_and_starts_a_run_with_new_words(vidcap):
    source = f"data.features.appearance={{type: image, model: {tiny_image_text_model()}, size: 32}}"
    arguments = ["run", "supervised_demo", *TINY, source, "model.grounding=appearance", "--no-test"]
    vidcap(*arguments, "data.min_word_count=20", "model.consensus=4", "run_dir=first")
    videos = [clip["video"] for clip in load("first/val_clips.json").values()]
    captions = [json.loads(line)["caption"] for line in vidcap("caption", "first", *videos, "--json").splitlines()]
    assert captions == [entry["caption"] for entry in load("first/val_predictions.json")]

    vidcap(*arguments, "model.init_from=first", "model.learning_rate=0", "run_dir=second")
    old, new = weights("first", "best"), weights("second")
    assert torch.equal(old["captioner.gates.0.weight"], new["captioner.gates.0.weight"])
    assert new["captioner.grounding.directions"][len(old["captioner.grounding.directions"]) :].any()
    assert "model.grounding=appearance, not None" in vidcap(
        *arguments, "model.init_from=first", "model.grounding=null", fails=True
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.grounding=apperance"], "appearance"),
        (["model.grounding=appearance"], "timm/resnet18.a1_in1k is not one"),
        (["model.grounding=mine", "data.features.mine={type: imported, name: x, file: x.h5}"], "of type imported"),
    ],
)
def test_a_source_without_a_text_model_is_refused_before_any_work(overrides, message, vidcap):
    assert message in vidcap("run", "supervised_demo", *overrides, fails=True)
    assert not Path("runs").exists()
