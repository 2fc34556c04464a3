"""What comes before a network's first step: checking that it can be built, and fitting its frozen parts."""

import logging
from typing import Any

import psutil
import torch

from vidcap.core.batch import DataInfo, DataSummary
from vidcap.errors import require
from vidcap.features.texts import check_reads_text, embed_phrases
from vidcap.models.architecture import Architecture, build_captioner, is_pretrained
from vidcap.models.captioner import Captioner
from vidcap.models.masking import MASKINGS
from vidcap.models.vlm.base_model import check_family
from vidcap.models.vlm.captioner import build_adapters, visual_source

log = logging.getLogger(__name__)


def check_network(outline: DataInfo, layers: Architecture, masking: dict[str, Any] | None) -> None:
    """Build it without weights, so that a bad option is refused before features are extracted."""
    if is_pretrained(layers):
        return _check_pretrained(outline, layers, masking)
    with torch.device("meta"):
        captioner = build_captioner(outline, layers)
        if masking:
            MASKINGS.build(masking, frame_size=1, sentence_size=1)
    _check_memory(captioner)
    if grounding := captioner.grounding:
        check_reads_text(grounding.model, "model.grounding")
        if outline.language != "en":
            log.warning(
                "model.grounding is made for English: its prompt and function words are, and %s may read no '%s'",
                *(grounding.model, outline.language),
            )


def _check_memory(captioner: Captioner) -> None:
    """The system would grant the memory, and then kill the run without a word once it was used."""
    copies = 1 if torch.cuda.is_available() else 4  # with the gradients and Adam's two moments
    needed = copies * sum(weight.nbytes for weight in captioner.parameters())
    available = psutil.virtual_memory().total
    require(
        needed <= available,
        f"the network needs {needed >> 30:,} GB of memory, and this machine has {available >> 30:,}; lower model.width",
    )


def _check_pretrained(outline: DataInfo, layers: Architecture, masking: dict[str, Any] | None) -> None:
    build_adapters(layers["decoders"])
    unused = {
        "model.masking": masking,  # it would need a prompt of its own for each caption
        "model.grounding": layers["grounding"],
        "model.encoders": layers["encoders"] != [{"type": "global", "sources": None}],
        "data.subwords": outline.tokenizer["type"] == "subwords",
    }
    for option, given in unused.items():
        require(not given, f"{option} cannot be combined with the `lora` decoder; set it to null")
    check_family(outline.recipes[visual_source(outline)]["model"])


def fit_frozen_parts(captioner: Captioner, data: DataSummary, encoders: bool, fast: bool) -> dict[str, float]:
    """Fit the grounding and, if asked, the encoders. Returns the numbers that they report."""
    diagnostics: dict[str, float] = {}
    if encoders:
        for encoder in captioner.encoders:
            diagnostics |= encoder.prepare(data.plain_batches)
    if grounding := captioner.grounding:
        require(grounding.words, "model.grounding needs content words, and the vocabulary has none")
        embeddings = embed_phrases(grounding.model, list(grounding.words), grounding.centre.device, fast)
        grounding.fit(embeddings, (batch.clips for batch in data.plain_batches("train")))
    return diagnostics
