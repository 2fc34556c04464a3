"""A pretrained vision-language model, reduced to what its adapters share: the language model and the prompt."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from vidcap.core.devices import default_device
from vidcap.errors import require
from vidcap.features.backbones.visual_tokens import fitting_size, whole_frames
from vidcap.features.pretrained import fastest, from_pretrained, load_pretrained, model_json
from vidcap.text.pretrained import question

# In these, a frame is a run of tokens in a plain causal language model. Others may, for instance, let a frame's
# tokens see each other or feed them to later layers, and would be silently wrong under `shared_prefix.py`.
FAMILIES = ("smolvlm", "idefics3", "qwen2_vl", "qwen2_5_vl")


def check_family(name: str) -> None:
    family = model_json(name, "config.json").get("model_type")
    require(family in FAMILIES, f"{name} is of the family {family}, and the `lora` decoder knows {', '.join(FAMILIES)}")


def _number_type(name: str) -> torch.dtype:
    """`auto` is never float16, in which gradients would underflow."""
    if name != "auto":
        return getattr(torch, name)
    return torch.bfloat16 if fastest(default_device()) == torch.bfloat16 else torch.float32


@dataclass
class Prompt:
    """A prompt of L + 1 tokens. The last is left out, as it is the first input of every caption."""

    tokens: Tensor  # (L,)
    frame_places: Tensor  # (N * tokens a frame,) where the frames' tokens go
    positions: Tensor  # (L + 1,), or (3, L + 1) for a model that counts time, height and width


class BaseModel:
    """The vision tower is dropped, as its output comes from the feature store."""

    def __init__(self, name: str, dtype: str) -> None:
        from transformers import AutoModelForImageTextToText, AutoProcessor

        check_family(name)
        self.whole = load_pretrained(AutoModelForImageTextToText, name, dtype=_number_type(dtype))
        self.whole.requires_grad_(False)
        self.processor = from_pretrained(AutoProcessor, name)
        self.language_model = self.whole.get_decoder()
        self.path = next(path for path, module in self.whole.named_modules() if module is self.language_model)

    def prompt(self, text: str, frames: int, size: int) -> Prompt:
        """As the model's own processor lays it out, for so many frames of that size."""
        chat = self.processor.apply_chat_template(question(text, frames), add_generation_prompt=True, tokenize=False)
        size = fitting_size(self.processor.image_processor, size)
        blank = list(torch.zeros(frames, 3, size, size, dtype=torch.uint8))
        options = whole_frames(self.processor.image_processor) | {"add_special_tokens": False, "do_resize": False}
        inputs = self.processor(text=[chat], images=[blank], return_tensors="pt", **options)
        tokens = inputs["input_ids"][0]
        places = (tokens == self.whole.config.image_token_id).nonzero()[:, 0]
        return Prompt(tokens[:-1], places, self._positions(inputs))

    def _positions(self, inputs: dict[str, Any]) -> Tensor:
        index = getattr(self.whole.base_model, "get_rope_index", None)
        if index is None:
            return torch.arange(inputs["input_ids"].shape[1])
        accepted = inspect.signature(index).parameters
        positions, _ = index(**{name: inputs[name] for name in inputs if name in accepted})
        return positions[:, 0]
