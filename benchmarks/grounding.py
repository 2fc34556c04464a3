"""Embedding a vocabulary with `model.fast_grounding`, against the exact way, which is the first release's."""

import torch
from torch.nn import functional as F

from benchmarks.timing import DEVICE, fewer, interleaved
from tests.helpers import SIGLIP
from vidcap.features.backbones.video import kinetics_classes
from vidcap.features.texts import PROMPT, TextEncoder

WORDS = 100 if DEVICE.type == "cpu" else 400


@torch.no_grad()
def grounding(repeats):
    words = list(dict.fromkeys(" ".join(kinetics_classes()).split()))[:WORDS]
    prompts = [PROMPT.format(word) for word in words]
    encoders = {name: TextEncoder(SIGLIP, DEVICE, fast=name != "exact") for name in ("exact", "fast", "fast, 32 bits")}
    encoders["fast, 32 bits"].precision = "float32"
    found = {name: torch.zeros(len(prompts), 768, device=DEVICE) for name in encoders}

    def embedding(name):
        def embed(_):
            for batch in encoders[name].batches(prompts):
                found[name][batch] = encoders[name]([prompts[index] for index in batch])

        return embed

    times = interleaved({name: embedding(name) for name in encoders}, fewer(repeats))
    centred = {name: values - values.mean(0) for name, values in found.items()}  # as grounding uses them
    rows = []
    for name in ("fast", "fast, 32 bits"):
        cosine = float(F.cosine_similarity(centred[name], centred["exact"]).mean())
        rows.append(
            {"work": f"Embedding words, {name}", "baseline_s": times["exact"], "ours_s": times[name], "cosine": cosine}
        )
    return rows
