"""A scene graph for each frame."""

from pathlib import Path

import torch
from torch import Tensor

from vidcap.core.checkpoint_files import find_checkpoint, read_checkpoint
from vidcap.core.errors import require, require_at_least, require_share
from vidcap.core.scene_graphs import MAX_LABELS, SceneGraphs
from vidcap.features.backbones import FrameBackbone
from vidcap.features.detector import COLOURS, Detections, Detector
from vidcap.features.graph_labels import GEOMETRIC_RELATIONS, GraphClassifiers, geometric_relations
from vidcap.video.views import Framing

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
