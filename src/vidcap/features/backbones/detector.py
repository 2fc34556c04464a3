"""A pretrained DETR-style detector. Q is its number of queries."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vidcap.features.backbones.preprocessing import Preprocessing
from vidcap.features.pretrained import load_pretrained, loading
from vidcap.video.views import Framing

COLOURS = ("black", "grey", "white", "brown", "red", "orange", "yellow", "green", "blue", "purple", "pink")
_HUE_ENDS = (15, 42, 70, 170, 255, 295, 340)  # in degrees: of red, orange, ... pink


class Detections(NamedTuple):
    regions: Tensor  # (N, Q, R) the decoder's output for each query
    colours: Tensor  # (N, Q, 11) the share of each colour in the middle of the box
    boxes: Tensor  # (N, Q, 4) left, top, right, bottom, from 0 to 1
    scores: Tensor  # (N, Q)
    labels: Tensor  # (N, Q) from 0


class Detector(nn.Module):
    def __init__(self, model: str) -> None:
        from transformers import AutoModelForObjectDetection

        super().__init__()
        with loading(model):
            self.normalize = Preprocessing(model)
        self.network = load_pretrained(AutoModelForObjectDetection, model)
        names = self.network.config.id2label
        self.classes = [names[index] for index in range(len(names))]

    def framing(self, frames: int, size: int) -> Framing:
        """Frames keep their shape, unless the detector was trained on squares, as RT-DETR was."""
        return Framing(frames, size, keep_aspect=self.normalize.square_side is None)

    def forward(self, pixels: Tensor) -> Detections:
        from torchvision.ops import box_convert

        output = self.network(pixel_values=self.normalize(pixels))
        has_background = output.logits.shape[-1] > len(self.classes)  # DETR has; its successors score each class alone
        chances = output.logits.softmax(-1)[..., :-1] if has_background else output.logits.sigmoid()
        scores, labels = chances.max(-1)

        boxes = box_convert(output.pred_boxes, "cxcywh", "xyxy").clamp(0, 1)
        regions = output.last_hidden_state[:, -boxes.shape[1] :]
        return Detections(regions, colour_shares(pixels, boxes), boxes, scores, labels)


def colour_shares(pixels: Tensor, boxes: Tensor) -> Tensor:
    """Name the colour of a 7 x 7 grid of points in each box, by hue, saturation and value."""
    steps = torch.linspace(0.25, 0.75, 7, device=boxes.device)
    points = torch.lerp(boxes[..., None, :2], boxes[..., None, 2:], torch.cartesian_prod(steps, steps))
    rgb = F.grid_sample(pixels / 255, 2 * points - 1, mode="nearest", padding_mode="border", align_corners=False)

    red, green, blue = rgb.unbind(1)
    value = rgb.amax(1)
    hue = torch.atan2(3**0.5 * (green - blue), 2 * red - green - blue).rad2deg() % 360
    colour = COLOURS.index("red") + torch.bucketize(hue, hue.new_tensor(_HUE_ENDS)) % len(_HUE_ENDS)

    dark_orange = (colour == COLOURS.index("orange")) & (value < 0.7)
    colour = torch.where(dark_orange, COLOURS.index("brown"), colour)

    neutral = (value < 0.2) | (value - rgb.amin(1) < 0.25 * value)
    black_grey_or_white = torch.bucketize(value, value.new_tensor([0.25, 0.75]))
    colour = torch.where(neutral, black_grey_or_white, colour)
    return F.one_hot(colour, len(COLOURS)).float().mean(-2)
