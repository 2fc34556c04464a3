"""BERTScore, from "BERTScore: Evaluating Text Generation with BERT", without IDF weights or rescaling.

It gives torchmetrics' values. That function embeds a caption again for each of its references, and each reference
again for each system, so with 20 references a clip it would do several times the work.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from vidcap.core.progress import progress
from vidcap.features.pretrained import load_pretrained, loading

# The layers that its authors found best, by a model's name without its owner. Other models are read at their last.
LAYERS = {
    "roberta-large": 17,
    "roberta-base": 10,
    "bert-base-uncased": 9,
    "bert-base-multilingual-cased": 9,
    "bert-base-chinese": 8,
    "xlm-roberta-base": 9,
    "distilbert-base-uncased": 5,
}
CLIPS_AT_ONCE = 32
BATCH = 64
MAX_TOKENS = 512


class BertScore:
    def __init__(self, model: str, device: torch.device) -> None:
        from transformers import AutoModel, AutoTokenizer

        with loading(model):
            self.tokenizer = AutoTokenizer.from_pretrained(model)
        probe = self.tokenizer(["a dog"], return_tensors="pt")
        layer = LAYERS.get(model.rpartition("/")[2])
        options = {"num_hidden_layers": layer} if layer else {}
        self.network = load_pretrained(AutoModel, model, lambda network: network(**probe).last_hidden_state, **options)
        self.network.to(device).eval()
        self.device = device

    @torch.no_grad()
    def __call__(self, systems: Sequence[Sequence[str]], references: Sequence[Sequence[str]]) -> NDArray[np.float64]:
        """(systems, clips): each caption's F1 against the reference that it fits best, times 100."""
        scores = np.zeros((len(systems), len(references)))
        for start in progress(range(0, len(references), CLIPS_AT_ONCE), "BERTScore", "batch"):
            clips = range(start, min(start + CLIPS_AT_ONCE, len(references)))
            texts = {text for clip in clips for text in references[clip]}
            tokens = self._embed(texts | {captions[clip] for captions in systems for clip in clips})
            for system, captions in enumerate(systems):
                for clip in clips:
                    scores[system, clip] = max(_f1(tokens[captions[clip]], tokens[text]) for text in references[clip])
        return 100 * scores

    def _embed(self, texts: set[str]) -> dict[str, Tensor]:
        """Each text's (tokens, D) unit vectors, without those of the special tokens."""
        ordered = sorted(texts, key=lambda text: (len(text), text))  # so that little is padding
        options = {"padding": True, "truncation": True, "max_length": MAX_TOKENS, "return_special_tokens_mask": True}
        embedded: dict[str, Tensor] = {}
        for start in range(0, len(ordered), BATCH):
            batch = ordered[start : start + BATCH]
            inputs = self.tokenizer(batch, return_tensors="pt", **options)
            is_word = inputs.pop("special_tokens_mask") == 0
            states = F.normalize(self.network(**inputs.to(self.device)).last_hidden_state, dim=-1).cpu()
            embedded |= {text: states[row, is_word[row]] for row, text in enumerate(batch)}
        return embedded


def _f1(caption: Tensor, reference: Tensor) -> float:
    """Each token is matched to the most similar one of the other sentence."""
    if not len(caption) or not len(reference):
        return 0.0
    similarity = (caption @ reference.T).clamp(min=0)
    precision, recall = float(similarity.amax(1).mean()), float(similarity.amax(0).mean())
    return 2 * precision * recall / (precision + recall) if precision else 0.0
