"""Does the work that `release.py` names, with whichever vidcap is on the path and that tree's own benchmark helpers."""

import functools
import importlib
import os
import sys
from pathlib import Path

import h5py
import torch

from benchmarks import decoding, lengths
from benchmarks.timing import DEVICE, seconds
from benchmarks.training import MSVD, VATEX, K, batch, build, features, stepper
from tests.helpers import data_info
from vidcap import methods
from vidcap.batch import Batch, Clips
from vidcap.methods import APML, SCSSL, Supervised

IS_RELEASE = not hasattr(methods, "ZeroShot")
MSRVTT1K = data_info(words=2818, size=768, frames=8, max_words=20)


def _training(method, views, **options):
    module, values = build(method, MSVD, **options), features(64, 1 + views, MSVD)

    def loss(repeat):
        return module.objective(batch(values, lengths.sequences(lengths.MSVD, 64, 5663, repeat)))["loss"]

    return stepper(module, loss, fused=True)


def _sc_ssl():
    module = build(SCSSL, VATEX, dropout=0.1, annealing="none")
    module.warmup = 0
    step = batch(features(100, 1, VATEX), lengths.sequences(lengths.VATEX, 100, 10260, 0))
    step.unlabelled = Clips([], {"x": features(400, 2, VATEX)})
    ends = torch.tensor(lengths.draw(lengths.VATEX, 400, 0), device=DEVICE)

    def loss(_):
        with lengths.searches_ending_at(ends):
            return module.objective(step)["loss"]

    return stepper(module, loss, fused=True)


def _beam(info, layers, bf16=False):
    module = build(Supervised, info, decoders=[{"type": "transformer", "layers": layers}]).eval()
    clips = Clips([], {"x": features(128, 1, info)})
    ends = torch.tensor(lengths.draw(lengths.MSVD, 128, 0), device=DEVICE)

    @torch.no_grad()
    def search(_):
        with lengths.searches_ending_at(ends), torch.autocast(DEVICE.type, torch.bfloat16, bf16):
            module.search(decoding.members_of(module.captioner, [0], clips))

    return search


def _perplexity(captions=None):
    """Of two GRUs on 32 clips with 43 references each, as MSVD's have. The release always reads all of them."""
    module = importlib.import_module("vidcap.methods.likelihood" if IS_RELEASE else "vidcap.evaluation.perplexity")
    perplexity = module.Perplexity(build(APML, MSVD).captioner.eval(), *[] if IS_RELEASE else [captions])
    references = []
    for clip in range(32):
        sequences = lengths.sequences(lengths.MSVD, 43, 5663, clip)
        references.append([" ".join(MSVD.words[token] for token in tokens[:-1]) for tokens in sequences])
    step = Batch(Clips(list(map(str, range(32))), {"x": features(32, 1, MSVD)}), references=references)
    return torch.no_grad()(lambda _: perplexity.update(step))


def _consensus(every_system, samples=128):
    """Of a trained model on 24 real clips. The release's test always searches with each decoder too."""
    module = APML.load_from_checkpoint(os.environ["BENCHMARK_RUN"], DEVICE, consensus=samples).eval()
    with h5py.File(Path(os.environ["BENCHMARK_DATA"], "siglip_plain.h5"), locking=False) as file:
        values = torch.stack([torch.from_numpy(file[clip][:]) for clip in list(file)[:24]])
    clips = Clips([], {"appearance": values[:, None].to(DEVICE)})

    @torch.no_grad()
    def search(_):
        for team in ([0], [1], [0, 1]) if every_system else ([0, 1],):
            module.search(decoding.members_of(module.captioner, team, clips))

    return search


@functools.lru_cache(maxsize=1)
def prepared(work):
    return {
        "APML, K = 10": lambda: _training(APML, K, dropout=0.3),
        "APML, one view": lambda: _training(APML, 1, dropout=0.3),
        "SC-SSL, one view": _sc_ssl,
        "Transformer step": lambda: _training(Supervised, 0, dropout=0.1, decoders=["transformer"]),
        "Beam 5, six layers": lambda: _beam(MSVD, 6),
        "Beam 5, one layer": lambda: _beam(MSRVTT1K, 1),
        "Beam 5, one layer, ours in bf16": lambda: _beam(MSRVTT1K, 1, bf16=not IS_RELEASE),
        "Perplexity": _perplexity,
        "Perplexity, 5 captions a clip": lambda: _perplexity(5),
        "Consensus of 128, the ensemble": lambda: _consensus(False),
        "Consensus of 128, as the recipe tests": lambda: _consensus(IS_RELEASE),
        "The same, ours of 64": lambda: _consensus(IS_RELEASE, 128 if IS_RELEASE else 64),
    }[work]()


if __name__ == "__main__":
    for line in sys.stdin:
        work, repeat = line.split("\t")
        function = prepared(work)
        if int(repeat) >= 0:
            seconds(function, int(repeat))  # which waits for the device
        print("done", flush=True)
