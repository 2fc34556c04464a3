"""What a pretrained vision-language model's vision tower and projector make of each frame."""

import inspect

import torch
from torch import Tensor

from vidcap.core.errors import require_at_least
from vidcap.features.backbones import Backbone
from vidcap.features.pretrained import loading
from vidcap.video.views import Framing


class VisualTokens(Backbone):
    """The tokens that stand for a frame in the model's prompt, as one vector of tokens x width.

    Args:
        model: An image-text-to-text model of transformers, by hub name or folder.
        size: Frames are squeezed to a square of this side. Keep to the size that the model was trained on.
    """

    def __init__(self, model: str = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct", size: int = 512) -> None:
        super().__init__()
        require_at_least(16, size=size)
        self.model, self.size = model, size

    def framing(self, frames: int) -> Framing:
        return Framing(frames, self.size)

    def load(self) -> None:
        from transformers import AutoModelForImageTextToText, AutoProcessor

        with loading(self.model):
            self.network = AutoModelForImageTextToText.from_pretrained(self.model, dtype=torch.float32)
            self.processor = AutoProcessor.from_pretrained(self.model).image_processor

    def forward(self, pixels: Tensor) -> Tensor:
        options = {"do_image_splitting": False} if hasattr(self.processor, "do_image_splitting") else {}
        inputs = self.processor(list(pixels), do_resize=False, return_tensors="pt", **options)
        accepted = inspect.signature(self.network.get_image_features).parameters
        output = self.network.get_image_features(**{name: inputs[name] for name in inputs if name in accepted})
        return torch.stack([tokens.flatten() for tokens in output.pooler_output])
