"""A frozen vision-language model, which all of a captioner's adapters share."""

import functools
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from vidcap.core.devices import default_device
from vidcap.features.backbones.visual_tokens import fitting_size, has_plain_tokens, whole_frames
from vidcap.features.pretrained import at_revision, fastest, from_pretrained, load_pretrained, loading
from vidcap.text.pretrained import chat_text, question


def number_type(name: str) -> torch.dtype:
    """`auto` is never float16, in which gradients would underflow."""
    if name != "auto":
        return getattr(torch, name)
    return torch.bfloat16 if fastest(default_device()) == torch.bfloat16 else torch.float32


@dataclass
class Prompt:
    """A prompt of L + 1 tokens. The last is left out, as it is the first input of every caption."""

    tokens: Tensor  # (L,)
    positions: Tensor  # (L + 1,), or (3, L + 1) for a model that counts time, height and width


class BaseModel:
    """Where the features are the frames' tokens, the vision tower is dropped. Otherwise they are pixels."""

    def __init__(
        self, recipe: Mapping[str, Any], revision: str | None, dtype: str, quantization: Mapping[str, Any] | None
    ) -> None:
        from transformers import AutoModelForImageTextToText, AutoProcessor, BitsAndBytesConfig

        name = at_revision(recipe["model"], revision)
        self.frames, self.size, self.dtype = recipe["clip_frames"], recipe["size"], number_type(dtype)
        options: dict[str, Any] = {"dtype": self.dtype}
        if quantization:
            with loading(name):
                settings = {"bnb_4bit_compute_dtype": self.dtype, **quantization}
                options["quantization_config"] = BitsAndBytesConfig(**settings)
        self.whole = load_pretrained(AutoModelForImageTextToText, name, **options).requires_grad_(False)
        self.processor = from_pretrained(AutoProcessor, name)
        self.language_model = self.whole.get_decoder()
        self.path = next(path for path, module in self.whole.named_modules() if module is self.language_model)

        self.reads_tokens = recipe["type"] == "visual_tokens" and has_plain_tokens(name)
        for module in self.whole.base_model.children() if self.reads_tokens else ():
            if module is not self.language_model:
                module.to_empty(device="meta")
        self.prompt = functools.lru_cache(maxsize=1024)(self._prompt)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _prompt(self, text: str) -> Prompt:
        """As the model's own processor lays it out, with the frames as images."""
        chat = chat_text(self.processor, question(text, self.frames))
        size = fitting_size(self.processor.image_processor, self.size)
        blank = list(torch.zeros(self.frames, 3, size, size, dtype=torch.uint8))
        options = whole_frames(self.processor.image_processor) | {"add_special_tokens": False, "do_resize": False}
        inputs = self.processor(text=[chat], images=[blank], return_tensors="pt", **options)
        return Prompt(inputs["input_ids"][0, :-1], self._positions(inputs))

    def _positions(self, inputs: dict[str, Any]) -> Tensor:
        index = getattr(self.whole.base_model, "get_rope_index", None)
        if index is None:
            return torch.arange(inputs["input_ids"].shape[1])
        accepted = inspect.signature(index).parameters
        positions, _ = index(**{name: inputs[name] for name in inputs if name in accepted})
        return positions[:, 0]
