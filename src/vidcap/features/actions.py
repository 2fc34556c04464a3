"""A distribution over Kinetics-400's actions, derived from features that are already stored."""

from torch import Tensor, nn
from torch.nn import functional as F

from vidcap.core.errors import require
from vidcap.features.backbones import Derived, ImageBackbone
from vidcap.features.prompts import check_reads_text, embed_phrases
from vidcap.features.video_model import VideoBackbone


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
        check_reads_text(str(parent.model), "zero-shot actions")
        prompts = embed_phrases(str(parent.model), kinetics_classes())
        classes, width = prompts.shape
        self.classifier = nn.utils.skip_init(nn.Linear, width, classes, bias=False)
        self.classifier.weight = nn.Parameter(prompts)

    def forward(self, features: Tensor) -> Tensor:
        if self.zero_shot:
            features = F.normalize(features, dim=-1)
        return self.classifier(features).softmax(-1).mean(0, keepdim=True)
