"""The trained captioner in a checkpoint: rebuilding it, checking it against data, and starting from it."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from vidcap.core.batch import DataInfo
from vidcap.core.checkpoint_files import find_checkpoint, read_checkpoint
from vidcap.core.errors import require
from vidcap.features.sources import check_same_features
from vidcap.models.captioner import Captioner, architecture
from vidcap.models.masking import MASKINGS

ENSEMBLE = "ensemble"


class Saved:
    """The trained model in a checkpoint."""

    def __init__(self, content: dict[str, Any], name: str) -> None:
        self.name, self.entry, self.state = name, content["vidcap"], content["state_dict"]
        require("architecture" in self.entry, f"{name}: holds no captioning model")
        self.data = DataInfo(**self.entry["data"])
        self.architecture = architecture(**self.entry["architecture"])

    @classmethod
    def open(cls, run_or_file: str | Path) -> Self:
        path = find_checkpoint(run_or_file)
        return cls(read_checkpoint(path), str(path))

    def weights(self, prefix: str) -> dict[str, Tensor]:
        return {
            key.removeprefix(f"{prefix}."): value for key, value in self.state.items() if key.startswith(f"{prefix}.")
        }

    @property
    def captioner_weights(self) -> dict[str, Tensor]:
        return self.weights("averaged") or self.weights("captioner")

    @property
    def decoders(self) -> list[int]:
        """The decoder that was best on validation; all, for a run that reports its ensemble."""
        count, chosen = len(self.architecture["decoders"]), self.entry["chosen"]
        return list(range(count)) if chosen == ENSEMBLE else [int(chosen.removeprefix("decoder"))]

    def captioner(self) -> Captioner:
        with torch.random.fork_rng(devices=[]):
            captioner = Captioner(self.data, **self.architecture)
        captioner.load_state_dict(self.captioner_weights)
        return captioner.eval().requires_grad_(False)

    def has_masker(self, masking: dict[str, Any] | None, sentence_model: str | None) -> bool:
        saved = self.entry["masking"] and MASKINGS.complete(self.entry["masking"])
        return (saved, self.entry["sentence_model"]) == (masking, sentence_model)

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
        self, wanted: dict[str, Any], keys: tuple[str, ...] = ("width", "encoders", "decoders", "grounding")
    ) -> None:
        for key in keys:
            require(
                self.architecture[key] == wanted[key],
                f"{self.name} has model.{key}={self.architecture[key]}, not {wanted[key]}",
            )

    def check_ensemble(self, data: DataInfo) -> None:
        require(self.data.words == data.words, f"{self.name} has another vocabulary, so it cannot join the ensemble")

    def extended(self, data: DataInfo) -> DataInfo:
        """The new data's description, with this model's words first and in their old places."""
        known = set(self.data.words)
        return replace(data, words=[*self.data.words, *(word for word in data.words if word not in known)])

    def transfer(self, captioner: Captioner, wanted: dict[str, Any]) -> None:
        """Copy the weights into a captioner whose vocabulary is `extended`. New words keep their initial ones."""
        self.check_architecture(wanted, ("width", "encoders", "grounding"))
        ours, source = self.architecture["decoders"], []
        for index, spec in enumerate(wanted["decoders"]):
            first = [index] if len(wanted["decoders"]) > 1 else self.decoders
            like = [i for i in (*first, *range(len(ours))) if i < len(ours) and ours[i] == spec]
            require(like, f"{self.name} has no decoder {spec}; it has {ours}")
            source.append(like[0])
        weights = self.captioner_weights
        for key, target in captioner.state_dict().items():
            group, number, *rest = key.split(".")
            if group == "grounding":  # fitted anew, to the new words and clips
                continue
            its_own = group in ("decoders", "heads", "gates")
            old = weights[".".join((group, str(source[int(number)]), *rest)) if its_own else key]
            if group == "heads" and rest == ["bias"]:
                target.fill_(old.min())  # a new word starts as unlikely as the rarest old one
            (target[: len(old)] if group in ("heads", "embedding") else target).copy_(old)
