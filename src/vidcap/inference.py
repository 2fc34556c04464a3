"""From a checkpoint and a video file to a sentence."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from vidcap.core.batch import Clips
from vidcap.core.checkpoint_files import find_checkpoint
from vidcap.core.errors import require
from vidcap.features.backbones import Backbone, Source
from vidcap.features.pretrained import weights_digest
from vidcap.features.sources import Recipe, build_source
from vidcap.methods.captioning import Search, members_of
from vidcap.methods.checkpoint import Saved
from vidcap.runs.config import make_importable
from vidcap.runs.folder import RunFolder
from vidcap.video.reader import read_frames


class VideoCaptioner:
    """Captions video files with one run's model, or with an ensemble of several runs'.

    Args:
        runs: Run folders or checkpoints. The first one's search settings are used.
        device: By default, CUDA if there is one.
        beam_size: In place of the run's own.
    """

    def __init__(self, runs: Sequence[str | Path], device: str | None = None, beam_size: int | None = None) -> None:
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        saved = [self._open(run) for run in runs]
        for other in saved[1:]:
            other.check_ensemble(saved[0].data)
        self._models = [(each.captioner().to(self.device), each.decoders) for each in saved]
        self._search = Search.from_state(
            saved[0].entry["search"] | ({} if beam_size is None else {"beam_size": beam_size})
        )
        self._sources: dict[str, Source] = {}
        for each in saved:
            for name, recipe in each.data.recipes.items():
                self._load(recipe, f"{each.name}: the features '{name}'")

    @staticmethod
    def _open(run: str | Path) -> Saved:
        folder = RunFolder(find_checkpoint(run).absolute().parent.parent)
        make_importable([str(Path.cwd()), *(folder.record.get("import_path", []) if folder.exists else [])])
        return Saved.open(run)

    def _load(self, recipe: Recipe, what: str) -> None:
        require(
            recipe["type"] != "imported",
            f"{what} were imported with no recipe, so they cannot be computed for a new video; "
            "declare how they were made, as in {type: image, model: ..., file: ...}",
        )
        for key, trained_with in recipe.get("weights", {}).items():
            require(
                weights_digest(recipe[key]) == trained_with, f"{what} need {recipe[key]}, which has changed or moved"
            )
        if _key(recipe) not in self._sources:
            source = build_source(recipe)
            source.load()
            self._sources[_key(recipe)] = source.to(self.device).eval()

    def _features(self, recipe: Recipe, video: Path, known: dict[str, Tensor]) -> Tensor:
        if _key(recipe) not in known:
            source = self._sources[_key(recipe)]
            if isinstance(source, Backbone):
                framing = source.framing(recipe["clip_frames"])
                inputs = framing.resize(read_frames(video, framing.frames)).to(self.device)
            else:
                inputs = self._features(recipe["parent"], video, known).float()
            known[_key(recipe)] = source(inputs).half()  # rounded as in the store
        return known[_key(recipe)]

    @torch.no_grad()
    def __call__(self, video: str | Path) -> str:
        known: dict[str, Tensor] = {}
        members = []
        for captioner, decoders in self._models:
            recipes = captioner.data.recipes
            features = {name: self._features(r, Path(video), known)[None, None] for name, r in recipes.items()}
            members += members_of(captioner, decoders, Clips([str(video)], features))
        return self._search(members)[0]


def _key(recipe: Recipe) -> str:
    return json.dumps(recipe, sort_keys=True)
