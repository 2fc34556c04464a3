"""A distribution over Kinetics-400's actions, derived from features that are already stored."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vidcap.errors import require
from vidcap.features.backbones import Derived, ImageBackbone
from vidcap.features.pretrained import loading, weights_digest
from vidcap.features.store import Store, keys_of
from vidcap.features.video_model import VideoBackbone

PROMPT = "a photo of {}."


def kinetics_classes() -> list[str]:
    from torchvision.models.video import R3D_18_Weights

    return R3D_18_Weights.DEFAULT.meta["categories"]


class Actions(Derived):
    """From a `video` source, its own classifier's output. From an image-text model such as SigLIP, zero-shot."""

    def load(self) -> None:
        parent = self.parent()
        self.zero_shot = not isinstance(parent, VideoBackbone)
        if isinstance(parent, VideoBackbone):
            parent.load()
            self.classifier = parent.classifier
            return
        require(isinstance(parent, ImageBackbone), f"actions need '{self.of}' to be of type image or video")
        prompts = _prompt_embeddings(str(parent.model))
        self.classifier = nn.utils.skip_init(nn.Linear, *reversed(prompts.shape), bias=False)
        self.classifier.weight = nn.Parameter(prompts)

    def forward(self, features: Tensor) -> Tensor:
        logits = self.classifier(F.normalize(features, dim=-1) if self.zero_shot else features)
        return logits.softmax(-1).mean(0, keepdim=True)


@torch.no_grad()
def _prompt_embeddings(model: str) -> Tensor:
    """(400, D), scaled by the model's temperature. They are cached, as they take a minute on a CPU."""
    prompts = [PROMPT.format(name) for name in kinetics_classes()]
    store, keys = Store.in_cache({"type": "prompt", "model": model, "weights": weights_digest(model)}), keys_of(prompts)
    if not store.has(keys).all():
        from transformers import AutoModel, AutoTokenizer

        with loading(model), store:
            network = AutoModel.from_pretrained(model, dtype=torch.float32).eval()
            require(hasattr(network, "text_model"), f"zero-shot actions need an image-text model, and {model} is not")
            length = network.config.text_config.max_position_embeddings  # SigLIP was trained on full padding
            tokens = AutoTokenizer.from_pretrained(model)(
                prompts, padding="max_length", max_length=length, return_tensors="pt"
            )
            texts = [network.get_text_features(input_ids=ids).pooler_output for ids in tokens["input_ids"].split(50)]
            store.add(keys[:, 0], (F.normalize(torch.cat(texts), dim=-1) * network.logit_scale.exp())[:, None], model)
    return store.read(keys)[:, 0, 0].float()
