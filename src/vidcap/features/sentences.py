"""Caption embeddings from a frozen BERT, for frame masking."""

from collections.abc import Sequence

import torch
from tqdm import tqdm

from vidcap.features.pretrained import loading, weights_digest
from vidcap.features.store import Store, keys_of

BATCH = 128


def sentence_store(model: str) -> Store:
    return Store.in_cache({"type": "sentence", "model": model, "weights": weights_digest(model)})


@torch.no_grad()
def embed_missing(store: Store, captions: Sequence[str], device: torch.device) -> None:
    """Add the mean of the last layer over each caption's tokens, under the caption's key."""
    distinct = sorted(set(captions))
    if store.has(keys_of(distinct)).all():
        return
    from transformers import AutoModel, AutoTokenizer

    with loading(store.recipe["model"]):
        tokenizer = AutoTokenizer.from_pretrained(store.recipe["model"])
        model = AutoModel.from_pretrained(store.recipe["model"], dtype=torch.float32).to(device).eval()
    # Batches of like length waste little on padding. They are cut from all captions, not only the missing
    # ones, so that rounding is the same after an interruption.
    lengths = map(len, tokenizer(distinct, truncation=True, max_length=128)["input_ids"])
    ordered = [caption for _, caption in sorted(zip(lengths, distinct, strict=True))]
    batches = [ordered[start : start + BATCH] for start in range(0, len(ordered), BATCH)]
    with store:
        for batch in tqdm(
            [b for b in batches if not store.has(keys_of(b)).all()], desc="Embedding captions", mininterval=1
        ):
            tokens = tokenizer(batch, padding=True, truncation=True, max_length=128, return_tensors="pt").to(device)
            present = tokens["attention_mask"][..., None]
            means = (model(**tokens).last_hidden_state * present).sum(1) / present.sum(1)
            store.add(keys_of(batch)[:, 0], means[:, None], store.recipe["model"])
