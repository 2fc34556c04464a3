import itertools
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import DEVICE, TINY, TINY_SEMI, assert_close, built, data_info, gradients, load, noise_video
from tests.scenes import write_scenes
from vidcap.core.batch import Batch, Clips
from vidcap.core.scene_graphs import SceneGraphs
from vidcap.decoding.ensemble import members_of
from vidcap.decoding.sampling import greedy
from vidcap.features.backbones.scene_graph import (
    COLOURS,
    GEOMETRIC_RELATIONS,
    SceneGraphBackbone,
    colour_shares,
    geometric_relations,
)
from vidcap.features.backbones.video import kinetics_classes
from vidcap.features.sources import build_source, make_recipes
from vidcap.methods import Supervised
from vidcap.models.local import GraphConvolution, LocalEncoder
from vidcap.models.semantic import SemanticEncoder
from vidcap.video.reader import read_frames

seeds = st.integers(0, 10000)


def graph(seed, nodes=5):
    torch.manual_seed(seed)
    relations = (torch.randint(1, 9, (nodes, nodes)) * (torch.rand(nodes, nodes) < 0.3)).fill_diagonal_(0)
    layer = GraphConvolution(6, 3, 16)
    torch.nn.init.normal_(layer.attention.weight)
    return layer, torch.randn(nodes, 6), relations


@given(seeds)
def test_the_gcn_equals_a_loop_over_nodes(seed):
    layer, v, relations = graph(seed)
    expected = []
    for i in range(len(v)):
        total = layer.from_self(v[i])
        neighbours = [j for j in range(len(v)) if relations[i, j] or relations[j, i]]
        scores = [(v[i] @ layer.attention.weight @ v[j]).double().exp() for j in neighbours]
        for j, score in zip(neighbours, scores, strict=True):
            attention = (score / sum(scores)).float()  # Eq. 2
            if relations[j, i]:  # j is the subject, and the edge comes in
                total = total + attention * (
                    layer.from_subject(v[j]) + layer.from_in_edge(layer.edges(relations[j, i]))
                )
            if relations[i, j]:
                total = total + attention * (
                    layer.from_object(v[j]) + layer.from_out_edge(layer.edges(relations[i, j]))
                )
        expected.append(total.relu())  # Eq. 1
    assert_close(layer(v[None], relations[None])[0], torch.stack(expected))


@given(seeds)
def test_node_order_is_irrelevant_but_roles_are_not(seed):
    layer, v, relations = graph(seed)
    relations[0, 1], relations[1, 0], order = 3, 0, torch.randperm(5)
    assert_close(layer(v[order], relations[order][:, order]), layer(v, relations)[order])
    assert not torch.allclose(layer(v, relations.T), layer(v, relations))


def test_empty_frames_and_lone_nodes_are_finite():
    labels = torch.tensor([[0, 0, 0], [511, 0, 0], [4, 5, 6]])
    relations = torch.zeros(3, 3, 3, dtype=torch.long)
    relations[2, 0, 1] = 63
    packed = SceneGraphs(torch.zeros(3, 3, 4), torch.rand(3, 3, 4), labels, labels, relations).pack().half()
    assert torch.equal(SceneGraphs.unpack(packed, 3).labels, labels)
    info = replace(data_info(), recipes={"g": {"type": "scene_graph", "objects": 3}}, sizes={"g": packed.shape[-1]})
    encoder = LocalEncoder(info, 8, 4)
    output = encoder(Clips(["a"], {"g": packed[None, None]}))[0, 0]
    assert output.isfinite().all() and not output[0].any() and output[1].any()
    assert all(gradient.isfinite().all() for gradient in gradients(encoder, output.sum()).values())


def test_rules_for_attributes_and_relations():
    boxes = torch.tensor([[0.1, 0.1, 0.4, 0.4], [0.2, 0.2, 0.3, 0.3], [0.1, 0.5, 0.4, 0.8], [0.5, 0.1, 0.8, 0.4]])
    named = [[("", *GEOMETRIC_RELATIONS)[r] for r in row] for row in geometric_relations(boxes).tolist()]
    assert named[0] == ["", "", "above", "left of"] and named[1][0] == "inside" and named[2][0] == named[3][0] == ""
    samples = {
        "red": (200, 20, 30),
        "brown": (110, 70, 30),
        "blue": (20, 60, 200),
        "white": (250, 250, 245),
        "black": (9, 0, 20),
    }
    pixels = torch.tensor(list(samples.values()), dtype=torch.uint8)[..., None, None].expand(-1, -1, 8, 8)
    assert [COLOURS[i] for i in colour_shares(pixels, boxes[:1].expand(5, 1, 4)).argmax(-1)] == list(samples)


@pytest.mark.parametrize("folds", [1, 4])
def test_cross_fitting_keeps_the_predictor_from_memorising_training_clips(folds):
    torch.manual_seed(0)

    def batch(name):  # w0 follows from the features; the other words are noise
        features = torch.randn(100, 1, 1, 64) + (torch.arange(100) % 2).view(-1, 1, 1, 1) * torch.linspace(-1, 1, 64)
        words = [["w0"] * (i % 2) + [f"w{w}" for w in range(1, 5) if torch.rand(()) < 0.3] for i in range(100)]
        return Batch(
            Clips([f"{name}{i}" for i in range(100)], {"x": features}), references=[[" ".join(w)] for w in words]
        )

    batches, encoder = (
        {split: batch(split) for split in ("train", "val")},
        SemanticEncoder(data_info(size=64), 5, folds=folds, epochs=300),
    )
    figures = encoder.prepare(lambda split: iter([batches[split]]))
    assert figures["attribute_mAP"] > 0.4
    assert (figures["attribute_mAP_train"] - figures["attribute_mAP"] > 0.25) == (folds == 1)
    clips = batches["train"].clips
    assert torch.equal(encoder(clips), encoder(replace(clips, labelled=True))) == (folds == 1)


def tiny_video_model(library):
    if library == "torchvision":
        from torchvision.models.video import r3d_18

        model = r3d_18().eval()
        torch.save(model.state_dict(), "r3d.pth")
        return {"type": "video", "model": "torchvision/r3d_18", "state_dict": "r3d.pth", "size": 32, "frames": 4}, model
    from transformers import VideoMAEConfig, VideoMAEForVideoClassification

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = VideoMAEForVideoClassification(VideoMAEConfig(image_size=32, num_frames=4, num_labels=400, **sizes)).eval()
    model.save_pretrained("videomae")
    Path("videomae/preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))
    return {"type": "video", "model": "videomae", "size": 32, "frames": 4}, model


@pytest.mark.parametrize("library", ["transformers", "torchvision"])
def test_a_video_models_actions_are_its_own_predictions(library):
    spec, model = tiny_video_model(library)
    motion, actions = map(build_source, make_recipes({"m": spec, "a": {"type": "actions", "of": "m"}}, 8).values())
    motion.load()
    actions.load()
    pixels = torch.randint(0, 255, (4, 3, 32, 32), dtype=torch.uint8)
    clip = motion.normalize(pixels)[None]
    expected = model(clip.transpose(1, 2)) if library == "torchvision" else model(clip).logits
    assert_close(actions(motion.eval()(pixels)).log(), expected.log_softmax(-1))


@pytest.mark.parametrize("base", [["apml_demo", *TINY], ["sc_ssl_demo", *TINY_SEMI]], ids=["apml", "sc_ssl"])
def test_all_encoders_train_on_views_and_caption_a_new_file(base, vidcap):
    sources = {
        "motion": tiny_video_model("transformers")[0],
        "actions": {"type": "actions", "of": "motion"},
        "objects": {"type": "scene_graph", "size": 32, "frames": 2, "min_score": 0.0},
    }
    encoders = "[global, {type: semantic, hidden: 8, folds: 2}, {type: local, size: 8}]"
    vidcap(
        "run",
        *base,
        "data.views=1",
        f"data.features={json.dumps(sources)}",
        f"model.encoders={encoders}",
        "run_dir=run",
        "--no-test",
    )
    assert 0 < load("run/results.json")["figures"]["attribute_mAP"] <= 1
    first = load("run/val_predictions.json")[0]
    video = load("run/val_clips.json")[first["image_id"]]["video"]
    assert json.loads(vidcap("caption", "run", video, "--json"))["caption"] == first["caption"]
    Path("videomae/config.json").write_text(Path("videomae/config.json").read_text() + " ")
    assert "has changed or moved" in vidcap("caption", "run", noise_video("new.mp4", 0), fails=True)


def test_the_classifiers_learn_generated_scenes_and_label_graphs(vidcap):
    arguments = [
        f"data.root={write_scenes('vg', 80)}",
        "data.size=160",
        "data.validation_share=0.25",
        "data.num_workers=0",
    ]
    vidcap(
        "run",
        "scene_graph_vg",
        *arguments,
        "data.batch_size=8",
        "model.width=64",
        "model.learning_rate=3e-3",
        "trainer.max_epochs=15",
    )
    (run,) = Path("runs/scene_graph_vg").iterdir()
    figures = load(run / "results.json")["figures"]
    for kind in ("attribute", "relation"):
        assert figures[f"{kind}_accuracy"] > max(0.85, figures[f"{kind}_commonest"])
    backbone = SceneGraphBackbone(size=160, min_score=0, classifiers="runs/scene_graph_vg")
    backbone.load()
    graphs = SceneGraphs.unpack(
        backbone.eval()(backbone.framing(1).resize(read_frames(Path("vg/VG_100K/0.jpg"), 1))), 10
    )
    assert sorted(backbone.names["relations"]) == ["above", "left of"] and graphs.relations.max() <= 2
    assert "holds no captioning model" in vidcap("caption", run, noise_video("v.mp4", 0), fails=True)


@torch.no_grad()
def test_the_real_detector_sees_a_cat_at_a_keyboard(real):
    backbone = SceneGraphBackbone(size=320)
    backbone.load()
    pixels = backbone.framing(1).resize(read_frames(real("msvd/YouTubeClips/J---aiyznGQ_0_6.avi"), 1))
    labels = SceneGraphs.unpack(backbone.eval()(pixels), 10).labels[0]
    assert "cat" in [backbone.names["objects"][label - 1] for label in labels if label]


def test_kinetics_classes_are_the_official_ones(real):
    assert np.array_equal(kinetics_classes(), real("labels/kinetics400.txt").read_text().strip().split("\n"))


def test_the_temporal_encoder_tells_the_order_of_held_out_pairs_and_the_global_one_cannot():
    """Eight events, each a noisy vector. Training has both orders of 20 of their pairs, and none of the other 8."""
    torch.manual_seed(0)
    events, pairs = torch.randn(8, 16), list(itertools.combinations(range(8), 2))
    held_out = [(first, (first + 3) % 8) for first in range(8)]
    held_out += [pair[::-1] for pair in held_out]
    training = [order for pair in pairs for order in (pair, pair[::-1]) if order not in held_out]

    def batch(module, orders):
        frames = events[torch.tensor(orders)].repeat_interleave(3, 1)
        clips = Clips([""] * len(orders), {"x": (frames + 0.3 * torch.randn_like(frames))[:, None]}).to(DEVICE)
        captions = [[2 + first, 10, 2 + second, 0] for first, second in orders]
        return Batch(clips, module.captioner.pack(captions, range(len(orders)))), captions

    right = {}
    for encoder in ("global", {"type": "temporal", "width": 32, "layers": 1}):
        module = built(Supervised, data_info(size=16, frames=6), width=32, encoders=[encoder])
        optimizer = torch.optim.Adam(module.parameters(), 5e-3)
        for _ in range(200):
            optimizer.zero_grad()
            module.objective(batch(module, training)[0])["loss"].backward()
            optimizer.step()
        tried, expected = batch(module.eval(), 10 * held_out)
        found = greedy(members_of(module.captioner, [0], tried.clips))
        right[encoder == "global"] = np.mean([ours == theirs for ours, theirs in zip(found, expected, strict=True)])
    assert right[True] < 0.6 and right[False] > 0.9
