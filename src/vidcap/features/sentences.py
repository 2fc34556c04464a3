"""Caption embeddings from a frozen BERT, for frame masking."""

from collections.abc import Sequence

import torch

from vidcap.core.progress import progress
from vidcap.features.pretrained import load_pretrained, loading, weights_digest
from vidcap.features.store import Store, keys_of

BATCH = 128


def sentence_store(model: str) -> Store:
    return Store.in_cache({"type": "sentence", "model": model, "weights": weights_digest(model)})


@torch.no_grad()
def embed_missing(
    store: Store, captions: Sequence[str], device: torch.device, rank: int = 0, processes: int = 1
) -> None:
    """Add the mean of the last layer over each caption's tokens, under the caption's key. Processes share the work."""
    captions = sorted(set(captions))
    if store.has(keys_of(captions)).all():
        return
    from transformers import AutoModel, AutoTokenizer

    name = store.recipe["model"]
    with loading(name):
        tokenizer = AutoTokenizer.from_pretrained(name)
    probe = tokenizer(captions[:1], truncation=True, max_length=128, return_tensors="pt")
    model = load_pretrained(AutoModel, name, lambda network: network(**probe).last_hidden_state).to(device).eval()

    # Batches of like length waste little on padding. They are cut from all captions, not only the missing
    # ones, so that rounding is the same after an interruption.
    lengths = map(len, tokenizer(captions, truncation=True, max_length=128)["input_ids"])
    ordered = [caption for _, caption in sorted(zip(lengths, captions, strict=True))]
    batches = [ordered[start : start + BATCH] for start in range(0, len(ordered), BATCH)]
    missing = [batch for batch in batches[rank::processes] if not store.has(keys_of(batch)).all()]
    with store:
        for batch in progress(missing, "Embedding captions", "batch"):
            tokens = tokenizer(batch, padding=True, truncation=True, max_length=128, return_tensors="pt")
            tokens = tokens.to(device)
            present = tokens["attention_mask"][..., None]
            means = (model(**tokens).last_hidden_state * present).sum(1) / present.sum(1)
            store.add(keys_of(batch)[:, 0], means[:, None], name)
