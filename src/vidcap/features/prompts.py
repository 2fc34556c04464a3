"""Words and phrases in the space of an image-text model's frame features."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from vidcap.core.errors import require
from vidcap.core.progress import progress
from vidcap.features.pretrained import load_pretrained, loading, model_json, weights_digest
from vidcap.features.store import Store, keys_of

PROMPT = "a photo of {}."
BATCH = 50


def check_reads_text(model: str, purpose: str) -> None:
    with loading(model):
        config = model_json(model, "config.json")
    require("text_config" in config, f"{purpose}: an image-text model such as SigLIP is needed, and {model} is not one")


@torch.no_grad()
def embed_phrases(model: str, phrases: Sequence[str], device: torch.device | str = "cpu") -> Tensor:
    """(phrases, D) on the CPU, scaled by the model's temperature. They are cached, as a CPU does ten a second."""
    prompts = [PROMPT.format(phrase) for phrase in phrases]
    store, keys = Store.in_cache({"type": "prompt", "model": model, "weights": weights_digest(model)}), keys_of(prompts)
    # Batches are cut from all prompts, not only the missing ones, so that rounding is the same after an interruption.
    batches = [slice(start, start + BATCH) for start in range(0, len(prompts), BATCH)]
    if missing := [batch for batch in batches if not store.has(keys[batch]).all()]:
        from transformers import AutoModel, AutoTokenizer

        network = load_pretrained(AutoModel, model).eval()
        del network.vision_model
        with loading(model):
            length = network.config.text_config.max_position_embeddings  # SigLIP was trained on full padding
            tokens = AutoTokenizer.from_pretrained(model)(
                prompts, padding="max_length", truncation=True, max_length=length, return_tensors="pt"
            )["input_ids"]
        network.to(device)
        with store:
            for batch in progress(missing, "Embedding words", "batch"):
                texts = network.get_text_features(input_ids=tokens[batch].to(device)).pooler_output
                store.add(keys[batch, 0], (F.normalize(texts, dim=-1) * network.logit_scale.exp())[:, None], model)
    return store.read(keys)[:, 0, 0].float()
