"""Operators and waits for the device, which stand in for a GPU's overheads where there is none."""

import torch

from benchmarks import lengths
from benchmarks.timing import DEVICE
from benchmarks.training import MSVD, batch, build, features
from tests.operators import Operators
from vidcap.core.batch import Clips
from vidcap.decoding import sampling
from vidcap.decoding.beam import beam_search
from vidcap.decoding.ensemble import members_of
from vidcap.methods import APML, SCSSL, Supervised


def _counted(work, function):
    with Operators() as counted:
        function()
    return {"work": f"Operators, {work}", "launches": float(counted.launches), "waits": float(counted.waits)}


def launches(_):
    """Captions have up to 30 tokens, and the generated ones 10."""
    step = batch(features(64, 2, MSVD), lengths.sequences(lengths.MSVD, 64, 5663, 0))
    step.unlabelled = Clips([], {"x": features(64, 2, MSVD)})
    apml, sc_ssl = build(APML, MSVD), build(SCSSL, MSVD, annealing="none")
    sc_ssl.warmup = 0
    members = members_of(build(Supervised, MSVD).captioner.eval(), [0], step.clips)
    with lengths.searches_ending_at(torch.full((64,), 9, device=DEVICE)):
        return [
            _counted("APML step", lambda: apml.objective(step)["loss"].backward()),
            _counted("SC-SSL step", lambda: sc_ssl.objective(step)["loss"].backward()),
            _counted("beam 5", lambda: beam_search(members, 5, 1.0)),
            _counted("16 samples a clip", lambda: sampling.sample(members, 16)),
        ]
