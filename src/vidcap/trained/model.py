"""A network with all that it needs to caption."""

import functools
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from vidcap.core.batch import Clips, DataInfo
from vidcap.core.checkpoint_files import read_checkpoint
from vidcap.decoding.ensemble import Member, members_of
from vidcap.decoding.search import Search, count_frequencies
from vidcap.errors import VidcapError, require, some
from vidcap.features.sources import check_same_features
from vidcap.models.architecture import Architecture, architecture, build_captioner
from vidcap.models.captioner import Captioner
from vidcap.trained.checkpoint import captioner_weights, model_entry
from vidcap.trained.export_files import read_export
from vidcap.trained.locations import locate
from vidcap.trained.training_clips import TrainingClips

ENSEMBLE = "ensemble"


@dataclass
class TrainedModel:
    """The network's weights and layout, its tokenizer, its feature recipes, its search, and what it was trained on."""

    name: str  # for messages
    data: DataInfo
    architecture: Architecture
    weights: Mapping[str, Tensor]
    search: Search
    chosen: str  # the system that captions: `decoder0`, `decoder1`, ... or `ensemble`
    trained_on: TrainingClips
    batches: int = 0  # that it has been trained for, in all
    origin: dict[str, Any] = field(default_factory=dict)  # an export's account of its run: method, data and scores
    path: Path | None = None

    @classmethod
    def load(cls, source: str | Path, trust: bool = False) -> Self:
        """From a run folder, a checkpoint, an exported folder or its hub name.

        An exported model that names classes from outside vidcap is refused unless you `trust` it.
        """
        path = locate(source)
        if path.is_file():
            model = cls.from_checkpoint(read_checkpoint(path), str(path))
        else:
            try:
                model = cls._from_entry(*read_export(path, str(source), trust), str(source))
            except (KeyError, TypeError, AttributeError) as error:
                raise VidcapError(f"{source}: its config.json or model.safetensors is damaged ({error!r})") from error
        model.path = path
        return model

    @classmethod
    def from_checkpoint(cls, checkpoint: Mapping[str, Any], name: str) -> Self:
        return cls._from_entry(model_entry(checkpoint, name), captioner_weights(checkpoint), name)

    @classmethod
    def _from_entry(cls, entry: Mapping[str, Any], weights: Mapping[str, Tensor], name: str) -> Self:
        return cls(
            name=name,
            data=DataInfo(**entry["data"]),
            architecture=architecture(**entry["architecture"]),
            weights=weights,
            search=Search.from_state(entry["search"]),
            chosen=entry["chosen"],
            trained_on=TrainingClips.from_state(entry["trained_on"]),
            batches=entry["batches"],
            origin=entry.get("origin", {}),
        )

    def entry(self) -> dict[str, Any]:
        """All but the weights, as plain values and tensors."""
        return {
            "data": asdict(self.data),
            "architecture": self.architecture,
            "search": self.search.state(),
            "chosen": self.chosen,
            "trained_on": self.trained_on.state(),
            "batches": self.batches,
        }

    def export(self, folder: str | Path) -> Path:
        """Write `config.json`, `model.safetensors` and a model card."""
        from vidcap.trained.export import export  # which imports this module

        return export(self, Path(folder))

    # The network

    @functools.cached_property
    def captioner(self) -> Captioner:
        """Frozen, and built when it is first asked for."""
        with torch.random.fork_rng(devices=[]):
            captioner = build_captioner(self.data, self.architecture)
        self.check_weights(captioner)
        captioner.load_state_dict(self.weights)
        return captioner.eval().requires_grad_(False)

    @property
    def decoders(self) -> list[int]:
        """The decoder that was best on validation; all, for a run that reports its ensemble."""
        if self.chosen == ENSEMBLE:
            return list(range(len(self.architecture["decoders"])))
        return [int(self.chosen.removeprefix("decoder"))]

    def members(self, clips: Clips) -> list[Member]:
        return members_of(self.captioner, self.decoders, clips)

    def recover_frequencies(self, data: DataInfo, references: Mapping[str, list[str]]) -> None:
        """A checkpoint of format 1 may lack its IDF. Captions that give its very vocabulary are taken for its own."""
        if self.search.frequencies is None and data.words == self.data.words:
            self.search.frequencies = count_frequencies(references, self.captioner.tokenizer)

    # What it can be used with

    def check_weights(self, captioner: Captioner) -> None:
        expected = captioner.state_dict()
        faults = {
            "lacks the weights": [key for key in expected if key not in self.weights],
            "has weights that its network has no place for:": [key for key in self.weights if key not in expected],
            "has the wrong shape for": [
                k for k, v in self.weights.items() if k in expected and v.shape != expected[k].shape
            ],
        }
        for fault, keys in faults.items():
            require(not keys, f"{self.name} {fault} {some(keys)}; it is damaged, or the network's code has changed")

    def check_data(self, data: DataInfo) -> None:
        check_same_features(self.data.recipes, data.recipes, self.name, "the data")
        require(
            self.data.sizes == data.sizes, f"{self.name} reads features of size {self.data.sizes}, not {data.sizes}"
        )
        require(
            self.data.language == data.language,
            f"{self.name} is for the language {self.data.language}, not {data.language}",
        )

    def check_architecture(
        self, wanted: Architecture, keys: tuple[str, ...] = ("width", "encoders", "decoders", "grounding")
    ) -> None:
        for key in keys:
            require(
                self.architecture[key] == wanted[key],
                f"{self.name} has model.{key}={self.architecture[key]}, not {wanted[key]}",
            )

    def check_ensemble(self, other: Captioner) -> None:
        require(
            self.captioner.tokenizer.matches(other.tokenizer),
            f"{self.name} has another vocabulary, so it cannot join the ensemble",
        )
