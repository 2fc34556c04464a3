"""Attributes and relations of detected objects: by rule, or by classifiers trained on Visual Genome."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vidcap.features.detector import COLOURS

GEOMETRIC_RELATIONS = ("inside", "overlaps", "above", "left of")
NEAR = 0.5  # of the frame, between centres


def _pairs(boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For (..., O, 4) boxes: each pair's (..., O, O, 2) offset and size ratio, and the subject's share inside."""
    subject, other = boxes[..., :, None, :], boxes[..., None, :, :]
    subject_start, subject_end = subject.split(2, -1)
    other_start, other_end = other.split(2, -1)

    size = (subject_end - subject_start).clamp(min=1e-3)
    other_size = (other_end - other_start).clamp(min=1e-3)
    offset = (other_start + other_end - subject_start - subject_end) / 2
    shared = torch.minimum(subject_end, other_end) - torch.maximum(subject_start, other_start)
    return offset, size / other_size, (shared.clamp(min=0) / size).prod(-1)


def geometric_relations(boxes: Tensor) -> Tensor:
    """(..., O, O), counted from 1. The subject is the smaller box, or else the upper or left one."""
    offset, ratio, inside = _pairs(boxes)
    right, down = offset.unbind(-1)
    smaller = ratio.prod(-1) < 1
    apart = (torch.maximum(inside, inside.mT) <= 0.3) & (offset.norm(dim=-1) < NEAR)

    cases = (
        smaller & (inside > 0.9),
        smaller & (inside > 0.3) & (inside <= 0.9),
        apart & (down > right.abs()),
        apart & (right >= down.abs()),
    )
    labels = torch.arange(1, len(cases) + 1, device=boxes.device)
    return (torch.stack(cases, -1) * labels).amax(-1)


class GraphClassifiers(nn.Module):
    """`names` lists the `objects`, `attributes` and `relations`."""

    def __init__(self, region_size: int, width: int, names: dict[str, list[str]]) -> None:
        super().__init__()
        self.names = names
        self.from_region = nn.Linear(region_size, width)
        self.from_colours = nn.Linear(len(COLOURS), width)
        self.objects = nn.Linear(width, len(names["objects"]))
        self.attributes = nn.Linear(width, len(names["attributes"]))
        self.as_subject = nn.Linear(width, width)
        self.as_object = nn.Linear(width, width)
        self.from_geometry = nn.Linear(6, width)
        self.relations = nn.Linear(width, 1 + len(names["relations"]))  # 0 is no relation

    def forward(self, regions: Tensor, colours: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Logits of each object's class and attribute, and of each ordered pair's relation."""
        regions = F.dropout(F.layer_norm(regions, regions.shape[-1:]), 0.3, self.training)
        nodes = (self.from_region(regions) + self.from_colours(4 * colours)).relu()

        offset, ratio, inside = _pairs(boxes)
        geometry = self.from_geometry(torch.cat([8 * offset, ratio.log(), inside[..., None], inside.mT[..., None]], -1))
        pairs = self.as_subject(nodes)[..., :, None, :] + self.as_object(nodes)[..., None, :, :] + geometry
        return self.objects(nodes), self.attributes(nodes), self.relations(pairs.relu())
