"""From a model and a video file to a sentence."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from vidcap.core.batch import Clips
from vidcap.core.devices import default_device
from vidcap.features.live import LiveFeatures
from vidcap.runs.config import make_importable
from vidcap.runs.folder import RunFolder
from vidcap.trained import TrainedModel
from vidcap.trained.locations import locate
from vidcap.video.reader import read_frames


def load_model(source: str | Path, trust: bool = False) -> TrainedModel:
    """A run may use classes from the working directory or from beside its YAML file. An export gets no such help."""
    path = locate(source)
    if path.is_file():
        folder = RunFolder(path.absolute().parent.parent)
        make_importable([str(Path.cwd()), *(folder.record.get("import_path", []) if folder.exists else [])])
    return TrainedModel.load(source, trust)


class VideoCaptioner:
    """Captions video files with one model, or with an ensemble of several.

    Args:
        runs: Run folders, checkpoints, exported folders or their hub names. The first one's search is used.
        device: By default, CUDA if there is one.
        beam_size: In place of the model's own.
        trust: Let an exported model name classes from outside vidcap.
    """

    def __init__(
        self,
        runs: str | Path | Sequence[str | Path],
        device: str | None = None,
        beam_size: int | None = None,
        trust: bool = False,
    ) -> None:
        self.device = torch.device(device) if device else default_device()
        sources = [runs] if isinstance(runs, str | Path) else runs
        self._models = [load_model(source, trust) for source in sources]
        self._search = self._models[0].search
        if beam_size is not None:
            self._search = replace(self._search, beam_size=beam_size)
        self._features = LiveFeatures(self.device)
        for model in self._models:
            model.check_ensemble(self._models[0].captioner)
            model.captioner.to(self.device)
            for name, recipe in model.data.recipes.items():
                self._features.add(recipe, f"{model.name}: the features '{name}'")

    @torch.no_grad()
    def __call__(self, video: str | Path) -> str:
        pixels = self._features.pixels(functools.partial(read_frames, Path(video)))
        known: dict[str, Tensor] = {}
        members = []
        for model in self._models:
            features = self._features.compute(model.data.recipes, pixels, known)
            members += model.members(Clips([str(video)], {name: each[None, None] for name, each in features.items()}))
        return self._search(members)[0]
