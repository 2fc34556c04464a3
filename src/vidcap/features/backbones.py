"""Frozen models that turn one view of a clip into features."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from vidcap.core.errors import require, require_at_least
from vidcap.features.pretrained import Normalize, loading, model_json
from vidcap.video.views import Framing


class Source(nn.Module):
    """A kind of feature. `__init__` only takes options; `load` fetches the weights when they are needed."""

    def load(self) -> None:
        """Create the frozen layers."""


class Backbone(Source):
    """A source that reads pixels: `forward` maps (N, 3, height, width) bytes to (N, D) or (1, D)."""

    def framing(self, frames: int) -> Framing:
        """What to feed it, when the experiment samples `frames` frames a clip."""
        raise NotImplementedError


class Derived(Source):
    """A source computed from another's stored (N, D) features, so it also works on imported ones.

    Args:
        of: The name of that other source.
    """

    parent: Callable[[], Source]  # builds it, without weights

    def __init__(self, of: str) -> None:
        super().__init__()
        self.of = of


class ImageBackbone(Backbone):
    """The pooled output of an image model, for each frame.

    Args:
        model: A timm or transformers model, by hub name or folder.
        size: Frames are squeezed to a square of this side.
    """

    def __init__(self, model: str = "google/siglip-base-patch16-224", size: int = 224) -> None:
        super().__init__()
        require_at_least(16, size=size)
        self.model, self.size = model, size

    def framing(self, frames: int) -> Framing:
        return Framing(frames, self.size)

    def load(self) -> None:
        with loading(self.model):
            self.from_timm = "pretrained_cfg" in model_json(self.model, "config.json")
            if self.from_timm:
                self._load_timm()
            else:
                self._load_transformers()

    def _load_timm(self) -> None:

        import timm

        prefix = "local-dir:" if Path(self.model).is_dir() else "hf-hub:"
        self.network: nn.Module = timm.create_model(prefix + self.model, pretrained=True, num_classes=0)
        config = timm.data.resolve_model_data_config(self.network)
        self.normalize = Normalize(config["mean"], config["std"])

    def _load_transformers(self) -> None:

        from transformers import AutoModel

        network = AutoModel.from_pretrained(self.model, dtype=torch.float32)
        if hasattr(network, "text_model"):  # an image-text model, of which only the image half is needed
            native = network.config.vision_config.image_size
            require(self.size == native, f"{self.model} reads {native} px frames; set `size: {native}`")
            del network.text_model
        self.network, self.normalize = network, Normalize.of(self.model)

    def forward(self, pixels: Tensor) -> Tensor:
        pixels = self.normalize(pixels)
        if self.from_timm:
            return self.network(pixels)
        output = getattr(self.network, "get_image_features", self.network)(pixel_values=pixels)
        # ViT classifiers are saved without a pooler, and transformers would supply a random one.
        if type(self.network).__name__ in ("ViTModel", "DeiTModel"):
            return output.last_hidden_state[:, 0]
        return output.pooler_output.flatten(1)


class Imported(Source):
    """Features from a file, made in a way that vidcap cannot repeat.

    Args:
        name: What they are, such as `i3d`. Data sets and checkpoints may be combined when their names agree.
    """

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
