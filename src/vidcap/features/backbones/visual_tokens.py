"""What a pretrained vision-language model's vision tower and projector make of each frame."""

import inspect
from typing import Any

import torch
from torch import Tensor

from vidcap.errors import require_at_least
from vidcap.features.backbones import FrameBackbone
from vidcap.features.pretrained import Precision, from_pretrained, load_pretrained
from vidcap.video.views import Framing


def whole_frames(image_processor: object) -> dict[str, bool]:
    """The option that keeps a processor from cutting each frame into tiles, where it has one."""
    options = ("do_image_splitting", "crop_to_patches", "do_pan_and_scan")
    return {option: False for option in options if hasattr(image_processor, option)}


def fitting_size(image_processor: Any, size: int) -> int:
    """The most pixels, up to `size`, that make whole tokens in a model that merges patches, as Qwen's do."""
    unit = image_processor.patch_size * image_processor.merge_size if hasattr(image_processor, "merge_size") else 1
    return max(unit, size - size % unit)


class VisualTokens(FrameBackbone):
    """The tokens that stand for a frame in the model's prompt, as one vector of tokens x width.

    Args:
        model: An image-text-to-text model of transformers, by hub name or folder.
        size: Frames are squeezed to a square of this side. Keep to the size that the model was trained on.
        precision: Of the arithmetic. `auto` is 16 bits on devices where that is faster.
    """

    def __init__(
        self,
        model: str = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct",
        size: int = 512,
        precision: Precision = "float32",
    ) -> None:
        super().__init__()
        require_at_least(16, size=size)
        self.model, self.size, self.arithmetic = model, size, precision

    def framing(self, frames: int) -> Framing:
        return Framing(frames, self.size)

    def load(self) -> None:
        from transformers import AutoModelForImageTextToText, AutoProcessor

        self.network: Any = load_pretrained(AutoModelForImageTextToText, self.model)
        self.processor = from_pretrained(AutoProcessor, self.model).image_processor
        self.size = fitting_size(self.processor, self.size)
        language_model = self.network.get_decoder()  # which need not go to the device
        language_model.layers = language_model.embed_tokens = self.network.lm_head = None

    def forward(self, pixels: Tensor) -> Tensor:
        options = whole_frames(self.processor)
        inputs = self.processor(list(pixels), do_resize=False, return_tensors="pt", **options).to(pixels.device)
        accepted = inspect.signature(self.network.get_image_features).parameters
        output = self.network.get_image_features(**{name: inputs[name] for name in inputs if name in accepted})
        return torch.cat(list(output.pooler_output)).reshape(len(pixels), -1)
