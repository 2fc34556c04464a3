"""Text as frozen models see it: words beside an image-text model's frames, and whole captions for frame masking."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from vidcap.core.batch import DataInfo
from vidcap.core.progress import Cost, progress, seconds_of
from vidcap.errors import require
from vidcap.features.backbones.visual_tokens import KINDS
from vidcap.features.pretrained import (
    Precision,
    autocast,
    download_cost,
    from_pretrained,
    load_pretrained,
    model_json,
    weights_digest,
)
from vidcap.features.short_padding import PROBE, ShortPadding
from vidcap.features.store import Sample, Store, keys_of
from vidcap.text.vocabulary import USUAL_LENGTH

PROMPT = "a photo of {}."
BATCH = 50


def check_reads_text(model: str, purpose: str) -> None:
    config = model_json(model, "config.json")
    require("text_config" in config, f"{purpose}: an image-text model such as SigLIP is needed, and {model} is not one")


def is_multilingual(model: str) -> bool:
    """By its vocabulary: those of English image-text models have 32,000 to 50,000 tokens."""
    return model_json(model, "config.json")["text_config"].get("vocab_size", 0) > 100_000


@torch.no_grad()
def embed_phrases(model: str, phrases: Sequence[str], device: torch.device | str = "cpu", fast: bool = False) -> Tensor:
    """(phrases, D) on the CPU, scaled by the model's temperature. They are cached, as a CPU does ten a second.

    `fast` gives nearly the same, in 16 bits where that is faster and with little of SigLIP's padding.
    """
    prompts = [PROMPT.format(phrase) for phrase in phrases]
    store, keys = _prompt_store(model, fast), keys_of(prompts)
    store.note_use()
    if not store.has(keys).all():
        encoder = TextEncoder(model, torch.device(device), fast)
        # Batches are cut from all prompts, not only the missing ones, so that rounding is the same after a stop.
        missing = [batch for batch in encoder.batches(prompts) if not store.has(keys[batch]).all()]
        with store:
            for batch in progress(missing, "Embedding words", "batch"):
                directions = encoder([prompts[index] for index in batch])
                store.add(keys[batch, 0], (directions * encoder.network.logit_scale.exp())[:, None], model)
    return store.read(keys)[:, 0, 0].float()


def _prompt_store(model: str, fast: bool) -> Store:
    recipe: dict[str, object] = {"type": "prompt", "model": model, "weights": weights_digest(model)}
    return Store.in_cache(recipe | {"fast": True} if fast else recipe)


@torch.no_grad()
def phrase_seconds(model: str, phrases: Sequence[str], device: torch.device | str = "cpu", fast: bool = False) -> float:
    """What `embed_phrases` will take."""
    prompts = [PROMPT.format(phrase) for phrase in phrases]
    lacking = (~_prompt_store(model, fast).has(keys_of(prompts))).sum()
    if not lacking:
        return 0.0
    encoder, tried = TextEncoder(model, torch.device(device), fast), prompts[: BATCH // 5]
    return lacking * seconds_of(lambda: encoder(tried).cpu()) / len(tried)


class TextEncoder:
    """The text half of an image-text model."""

    def __init__(self, model: str, device: torch.device, fast: bool = False) -> None:
        from transformers import AutoModel, AutoTokenizer

        self.network = load_pretrained(AutoModel, model).eval()
        del self.network.vision_model
        self.network.to(device)
        self.tokenizer = from_pretrained(AutoTokenizer, model)
        self.limit = min(self.network.config.text_config.max_position_embeddings, self.tokenizer.model_max_length)
        self.is_siglip = self.network.config.model_type in ("siglip", "siglip2")
        self.device = device
        self.precision: Precision = "auto" if fast else "float32"
        self.short_padding = None
        if fast and self.network.config.model_type == "siglip":
            probe = self._inputs([PROMPT.format(word) for word in PROBE])["input_ids"]
            with autocast(self.precision, device):
                self.short_padding = ShortPadding(self.network.text_model, probe)

    def batches(self, texts: Sequence[str]) -> list[list[int]]:
        """Places in `texts`. With short padding, those of a batch are equally long, so that none affects another."""
        groups: dict[int, list[int]] = {}
        for index, length in enumerate(self.lengths(texts)):
            groups.setdefault(length if self.short_padding else 0, []).append(index)
        return [group[start : start + BATCH] for group in groups.values() for start in range(0, len(group), BATCH)]

    def __call__(self, texts: Sequence[str]) -> Tensor:
        """(texts, D) unit vectors. The model reads the first `limit` tokens of each."""
        inputs = self._inputs(texts)
        with autocast(self.precision, self.device):
            if self.short_padding:
                embeddings = self.short_padding(inputs["input_ids"], max(self.lengths(texts)))
            else:
                embeddings = self.network.get_text_features(**inputs).pooler_output
        return F.normalize(embeddings.float(), dim=-1)

    def lengths(self, texts: Sequence[str]) -> list[int]:
        """In tokens, before any is cut."""
        return list(map(len, self._tokenize(texts, verbose=False)["input_ids"]))

    def _inputs(self, texts: Sequence[str]) -> dict[str, Tensor]:
        """SigLIP was trained to attend to a full length of padding. Other models are told where theirs is."""
        padding = "max_length" if self.is_siglip else "longest"
        options = {"truncation": True, "max_length": self.limit, "padding_side": "right", "return_tensors": "pt"}
        tokens = self._tokenize(texts, padding=padding, return_attention_mask=True, **options).to(self.device)
        return {name: tokens[name] for name in (["input_ids"] if self.is_siglip else ["input_ids", "attention_mask"])}

    def _tokenize(self, texts: Sequence[str], **options: Any) -> Any:
        """SigLIP 2 was trained on lower case, which its saved tokenizer does not apply."""
        return self.tokenizer([text.lower() if self.is_siglip else text for text in texts], **options)


SENTENCES_AT_ONCE = 128
UNTRAINED_LENGTH = 256


def sentence_store(model: str) -> Store:
    return Store.in_cache({"type": "sentence", "model": model, "weights": weights_digest(model)})


class SentenceEncoder:
    """The mean of a text model's last layer over each caption's tokens."""

    def __init__(self, model: str, device: torch.device) -> None:
        from transformers import AutoModel, AutoTokenizer

        self.tokenizer, self.device = from_pretrained(AutoTokenizer, model), device
        probe = self.tokenize(["a dog"], return_tensors="pt")
        self.network = load_pretrained(AutoModel, model, lambda network: network(**probe).last_hidden_state)
        self.network.to(device).eval()

    def tokenize(self, captions: Sequence[str], **options: Any) -> Any:
        return self.tokenizer(
            captions, truncation=True, max_length=min(512, self.tokenizer.model_max_length), **options
        )

    @torch.no_grad()
    def __call__(self, captions: Sequence[str]) -> Tensor:
        """(captions, 1, E)"""
        tokens = self.tokenize(captions, padding=True, return_tensors="pt").to(self.device)
        present = tokens["attention_mask"][..., None]
        return ((self.network(**tokens).last_hidden_state * present).sum(1) / present.sum(1))[:, None].cpu()


def embed_missing(
    store: Store, captions: Sequence[str], device: torch.device, rank: int = 0, processes: int = 1
) -> None:
    """Add each caption's embedding, under the caption's key. Processes share the work."""
    captions = sorted(set(captions))
    store.note_use()
    if store.has(keys_of(captions)).all():
        return
    encoder = SentenceEncoder(store.recipe["model"], device)
    # Batches of like length waste little on padding. They are cut from all captions, not only the missing
    # ones, so that rounding is the same after an interruption.
    lengths = map(len, encoder.tokenize(captions)["input_ids"])
    ordered = [caption for _, caption in sorted(zip(lengths, captions, strict=True))]
    batches = [ordered[start : start + SENTENCES_AT_ONCE] for start in range(0, len(ordered), SENTENCES_AT_ONCE)]
    missing = [batch for batch in batches[rank::processes] if not store.has(keys_of(batch)).all()]
    with store:
        for batch in progress(missing, "Embedding captions", "batch"):
            store.add(keys_of(batch)[:, 0], encoder(batch), store.recipe["model"])


def forecast_sentences(store: Store, captions: Sequence[str], device: torch.device) -> tuple[list[Cost], Store]:
    """What `embed_missing` will cost, and a stand-in for the store."""
    captions = sorted(set(captions), key=len)
    lacking = int((~store.has(keys_of(captions))).sum())
    what = f"Caption embeddings: {len(captions) - lacking:,} of {len(captions):,} are stored"
    if not lacking:
        return [Cost(what, 0.0)], store
    downloads = download_cost(store.recipe["model"])
    encoder, tried = SentenceEncoder(store.recipe["model"], device), captions[len(captions) // 2 :][:32]
    sample = Sample(encoder(tried[:1])[0])
    seconds = lacking * seconds_of(lambda: encoder(tried)) / len(tried)
    return [*downloads, Cost(what, seconds, lacking * sample.entry.nbytes)], sample


def pretrained_length(data: DataInfo, captions: Sequence[str], trains: bool) -> int:
    """The tokens that a pretrained captioner may write: enough for each training caption."""
    from transformers import AutoTokenizer

    models = [recipe["model"] for recipe in data.recipes.values() if recipe["type"] in KINDS]
    if not (captions and models):
        return UNTRAINED_LENGTH
    tokens = from_pretrained(AutoTokenizer, models[0])(list(captions), add_special_tokens=False, verbose=False)
    longest = max(map(len, tokens["input_ids"])) + 4  # with room for the answer's lead and end
    return max(2 * USUAL_LENGTH if trains else UNTRAINED_LENGTH, longest)
