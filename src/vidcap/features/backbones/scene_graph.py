"""Attributes and relations of detected objects: by rule, or by classifiers trained on Visual Genome."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vidcap.core.checkpoint_files import find_checkpoint, read_checkpoint
from vidcap.core.scene_graphs import MAX_LABELS, SceneGraphs
from vidcap.errors import require, require_at_least, require_share
from vidcap.features.backbones import FrameBackbone
from vidcap.features.backbones.detector import COLOURS, Detections, Detector
from vidcap.video.views import Framing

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


DETR = "facebook/detr-resnet-50"


class SceneGraphBackbone(FrameBackbone):
    """A detector's best objects, with attributes and relations.

    Args:
        model: A DETR-style detector, by hub name or folder.
        size: Of the frames' shorter side, or of both for a detector that was trained on squares.
        frames: Use this many of a clip, if not the experiment's number.
        objects: The most objects a frame.
        min_score: Less certain detections are left out.
        classifiers: A run or checkpoint of `scene_graph_vg`. Without one, the attribute is the box's commonest
            colour, and relations follow from the boxes' geometry.
    """

    def __init__(
        self,
        model: str = DETR,
        size: int = 480,
        frames: int | None = None,
        objects: int = 10,
        min_score: float = 0.5,
        classifiers: str | None = None,
    ) -> None:
        super().__init__()
        require_at_least(1, size=size, frames=frames, objects=objects)
        require_share(min_score=min_score)
        self.model = model
        self.size = size
        self.frames = frames
        self.objects = objects
        self.min_score = min_score
        self.checkpoint: Path | None = find_checkpoint(classifiers) if classifiers else None

    def framing(self, frames: int) -> Framing:
        return self.detector.framing(self.frames or frames, self.size)

    def load(self) -> None:
        self.detector = Detector(self.model)
        self.classifiers = self._classifiers()
        by_rule = {"objects": self.detector.classes, "attributes": [*COLOURS], "relations": [*GEOMETRIC_RELATIONS]}
        self.names = self.classifiers.names if self.classifiers else by_rule
        require(len(self.names["objects"]) < MAX_LABELS, f"{self.model} has over {MAX_LABELS - 1} classes")

    def _classifiers(self) -> GraphClassifiers | None:
        if self.checkpoint is None:
            return None

        content = read_checkpoint(self.checkpoint)
        entry = content["vidcap"]
        require("detector" in entry, f"{self.checkpoint}: holds no scene-graph classifiers")
        require(
            entry["detector"] == self.model,
            f"{self.checkpoint} is for the detector {entry['detector']}, not {self.model}",
        )

        with torch.random.fork_rng(devices=[]):
            classifiers = GraphClassifiers(**entry["classifiers"])
        classifiers.load_state_dict({key.partition(".")[2]: value for key, value in content["state_dict"].items()})
        return classifiers

    def forward(self, pixels: Tensor) -> Tensor:
        found = self.detector(pixels)
        best = found.scores.topk(self.objects).indices
        frames = torch.arange(len(pixels), device=best.device)[:, None]
        regions, colours, boxes, scores, labels = Detections(*(part[frames, best] for part in found))

        if self.classifiers:
            labels, attributes, relations = (logits.argmax(-1) for logits in self.classifiers(regions, colours, boxes))
        else:
            attributes = colours.argmax(-1)
            relations = geometric_relations(boxes)

        present = scores >= self.min_score
        itself = torch.eye(self.objects, dtype=torch.bool, device=best.device)
        edges = present[:, :, None] & present[:, None] & ~itself
        return SceneGraphs(regions, boxes, (labels + 1) * present, (attributes + 1) * present, relations * edges).pack()
