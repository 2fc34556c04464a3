"""Does the work that `release.py` names, with whichever vidcap is on the path and that tree's own benchmark helpers."""

import functools
import sys

import torch

from benchmarks import decoding, lengths
from benchmarks.timing import DEVICE, seconds
from benchmarks.training import MSVD, VATEX, K, batch, build, features, stepper
from vidcap.batch import Clips
from vidcap.methods import APML, SCSSL, Supervised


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


def _beam():
    module = build(Supervised, MSVD, decoders=["transformer"]).eval()
    clips = Clips([], {"x": features(128, 1, MSVD)})
    ends = torch.tensor(lengths.draw(lengths.MSVD, 128, 0), device=DEVICE)

    @torch.no_grad()
    def search(_):
        with lengths.searches_ending_at(ends):
            module.search(decoding.members_of(module.captioner, [0], clips))

    return search


@functools.lru_cache(maxsize=1)
def prepared(work):
    return {
        "APML, K = 10": lambda: _training(APML, K, dropout=0.3),
        "APML, one view": lambda: _training(APML, 1, dropout=0.3),
        "SC-SSL, one view": _sc_ssl,
        "Transformer step": lambda: _training(Supervised, 0, dropout=0.1, decoders=["transformer"]),
        "Beam 5, 128 clips": _beam,
    }[work]()


if __name__ == "__main__":
    for line in sys.stdin:
        work, repeat = line.split("\t")
        seconds(prepared(work), int(repeat))  # which waits for the device
        print("done", flush=True)
