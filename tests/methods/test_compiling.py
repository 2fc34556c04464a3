"""A padded, compiled step must give the loss and gradients of the eager step, from a few compilations."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import lengths
from tests.helpers import assert_close, built, data_info, gradients, random_batch, random_clips
from tests.methods.test_trainer_settings import fit
from vidcap.core.batch import Batch, Captions
from vidcap.errors import VidcapError
from vidcap.losses.chunked import sum_over_chunks
from vidcap.losses.cross_entropy import cross_entropy, plain_view, policy_loss
from vidcap.losses.sc_ssl import annealed_cross_entropy, consistency_distance
from vidcap.methods import APML, Supervised, compiling
from vidcap.methods.compiling import bucket_sizes, compiled_objective, is_compilable, padded_batch, padded_captions
from vidcap.trained import TrainedModel

STRICT = {"fullgraph": True, "dynamic": False}
TRANSFORMER = {"type": "transformer", "layers": 1, "heads": 2}


@pytest.fixture
def graphs(monkeypatch):
    """Collects the graphs that are compiled, and runs each as it was traced. A graph break is an error."""
    found = []

    def backend(graph, inputs, **options):
        found.append(graph)
        return graph.forward

    monkeypatch.setattr(compiling, "_compiled", lambda objective, _: torch.compile(objective, **STRICT))
    torch.compiler.reset()
    with torch.compiler.set_stance(force_backend=backend):
        yield found
    torch.compiler.reset()


def three_clips(views, lengths=(2, 3, 1, 1, 2)):
    """Return a batch whose clips and captions both need padding."""
    random = np.random.default_rng(sum(lengths))
    captions = Captions.pack([[*random.integers(2, 12, length), 0] for length in lengths], [2, 0, 1, 1, 0])
    captions.embeddings = torch.tensor(random.normal(size=(5, 7))).float()
    clips = random_clips(3, views)
    return Batch(clips, captions.to(clips.features["x"].device))


@pytest.mark.parametrize(
    ("method", "views", "options"),
    [
        (Supervised, 1, {"decoders": [{"type": "lstm", "attention": False}], "label_smoothing": 0.1}),
        (APML, 3, {"masking": {"type": "hard", "frames": 2}, "grounding": "x"}),
        (APML, 2, {"masking": "soft", "decoders": ["lstm", TRANSFORMER], "encoders": ["global"]}),
    ],
)
def test_a_compiled_step_is_one_graph_with_the_eager_terms_and_gradients(method, views, options, graphs):
    module = built(method, data_info(max_words=4), **options)
    for batch in (three_clips(views), three_clips(views, (4, 1, 1, 3, 3))):
        compiled, eager = compiled_objective(module, batch, "default"), module.objective(batch)
        assert_close(compiled, eager)
        assert_close(gradients(module, compiled["loss"]), gradients(module, eager["loss"]))
    assert len(graphs) == 1


def policy(logits, captions):
    rewards = torch.arange(6.0, device=captions.row.device) - 2
    return policy_loss(logits[0], captions, rewards, rewards.new_zeros(0).long(), end=0, temperature=0.5)


def annealed(logits, captions):
    terms = sum_over_chunks(
        lambda each, tokens: annealed_cross_entropy(plain_view(each[0]), captions.targets[tokens], 0.1, 0.1), logits
    )
    return terms["loss"] + terms["kept"]


def distance(logits, captions):
    return sum_over_chunks(lambda each, _: {"loss": consistency_distance(each[0]).sum()}, logits)["loss"]


@pytest.mark.parametrize("loss", [policy, annealed, distance, lambda logits, each: cross_entropy(logits, each.targets)])
def test_every_loss_ignores_padding(loss):
    module, (batch, *_) = built(Supervised), random_batch(views=2)
    found = []
    for each in (batch, padded_batch(batch, module.captioner)):
        memory, _ = module.encode(each.clips, each.captions)
        found.append(loss(module.captioner(memory, each.captions), each.captions))
    assert len(each.captions.targets) > len(batch.captions.targets)
    assert_close(*found)
    assert_close(*(gradients(module, total) for total in found))


@given(st.lists(st.lists(st.integers(0, 99), min_size=1, max_size=40), min_size=1, max_size=9), st.integers(1, 50))
def test_padding_keeps_every_token_in_its_place(sequences, max_length):
    captions = Captions.pack(sequences, range(len(sequences)))
    padded = padded_captions(captions, bucket_sizes(captions.sizes, max_length))
    assert padded.position.bincount().tolist() == padded.sizes == sorted(padded.sizes, reverse=True)
    for name in ("inputs", "targets", "row", "position"):
        assert torch.equal(getattr(padded, name)[padded.real], getattr(captions, name))


def test_an_epoch_of_msvds_caption_lengths_needs_few_buckets_and_little_padding():
    batches = (lengths.draw(lengths.MSVD, 64, seed) + 1 for seed in range(762))
    sizes = [[int((each > position).sum()) for position in range(each.max())] for each in batches]
    buckets = [tuple(bucket_sizes(each, 31)) for each in sizes]
    assert len(set(buckets)) <= 4 and sum(map(sum, buckets)) < 1.7 * sum(map(sum, sizes))


class OwnObjective(Supervised):
    def objective(self, batch):
        assert batch.captions.real is None
        return super().objective(batch)


def test_a_run_compiles_only_the_objectives_that_allow_padding(example, graphs, logged):
    assert is_compilable(Supervised()) and not is_compilable(OwnObjective())
    options = {"width": 8, "dropout": 0.0, "stages": [{"type": f"{__name__}.OwnObjective", "share": 0.5}]}
    modules = []
    for mode in (None, "default"):
        torch.manual_seed(0)
        modules.append(Supervised(**options, compile=mode))
        fit(modules[-1])
    assert_close(*(module.state_dict() for module in modules))
    assert 0 < len(graphs) <= 2 and "OwnObjective cannot be compiled, so its steps run eagerly" in logged


def test_a_run_goes_on_eagerly_if_the_compiler_fails(example, logged):
    def broken(*_, **__):
        raise OSError("no C++ compiler")

    modules = []
    torch.compiler.reset()
    for mode in (None, "default"):
        torch.manual_seed(0)
        modules.append(Supervised(width=8, dropout=0.0, compile=mode))
        with torch.compiler.set_stance(force_backend=broken):
            fit(modules[-1])
    assert_close(*(module.state_dict() for module in modules))
    assert str(logged).count("torch.compile failed") == 1


def test_a_compiled_run_continues_without_compiling(example, graphs, vidcap):
    vidcap("run", "base.yaml", "model.compile=default", "trainer.max_steps=1", "run_dir=first", "--no-test")
    compiled = len(graphs)
    vidcap("run", "base.yaml", "trainer.max_steps=2", "ckpt_path=first", "run_dir=second", "--no-test")
    assert 0 < compiled == len(graphs) and TrainedModel.load("second").batches == 2


def test_cuda_graphs_with_accumulated_gradients_are_refused(example):
    with pytest.raises(VidcapError, match="cannot accumulate"):
        fit(Supervised(width=8, compile="reduce-overhead"), accumulate_grad_batches=2)
