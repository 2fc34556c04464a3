"""Checkpoints: Lightning's, with a `vidcap` entry that lets them stand alone."""

import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from vidcap.batch import DataInfo
from vidcap.errors import VidcapError, check_format, require
from vidcap.features.sources import check_same_features
from vidcap.models.captioner import Captioner, architecture

FORMAT = 1
BEST = Path("checkpoints/best.ckpt")  # in a run folder
LAST = Path("checkpoints/last.ckpt")
ENSEMBLE = "ensemble"


def find_checkpoint(run_or_file: str | Path) -> Path:
    """A checkpoint itself, the best one of a run folder, or that of an experiment's only run."""
    path = Path(run_or_file).expanduser()
    require(path.exists(), f"{path}: no such run folder or checkpoint")
    if path.is_file():
        return path
    found = [path / BEST] if (path / BEST).exists() else sorted(path.glob(f"*/{BEST}"))
    require(found, f"{path}: holds no {BEST}; has the run finished a validation?")
    require(len(found) == 1, f"{path}: holds {len(found)} runs; name one, such as {found[0].parents[1]}")
    return found[0]


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise VidcapError(f"{path}: refused; not a checkpoint, or one that holds pickled objects") from error
    except Exception as error:  # torch raises whatever its reader trips over
        raise VidcapError(f"{path}: not a checkpoint, or damaged") from error
    entry = content.get("vidcap") if isinstance(content, dict) else None
    check_format(path, entry.get("format") if isinstance(entry, dict) else None, FORMAT)
    return content


class Saved:
    """The trained model in a checkpoint."""

    def __init__(self, content: dict[str, Any], name: str) -> None:
        self.name, self.entry, self.state = name, content["vidcap"], content["state_dict"]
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

    def check_data(self, data: DataInfo) -> None:
        check_same_features(self.data.recipes, data.recipes, self.name, "the data")
        require(
            self.data.sizes == data.sizes,
            f"{self.name} reads features of size {self.data.sizes}, not {data.sizes}",
        )
        require(
            self.data.language == data.language,
            f"{self.name} is for the language {self.data.language}, not {data.language}",
        )

    def check_architecture(
        self, wanted: dict[str, Any], keys: tuple[str, ...] = ("width", "encoders", "decoders")
    ) -> None:
        for key in keys:
            require(
                self.architecture[key] == wanted[key],
                f"{self.name} has model.{key}={self.architecture[key]}, not {wanted[key]}",
            )

    def check_ensemble(self, data: DataInfo) -> None:
        require(
            self.data.words == data.words,
            f"{self.name} has another vocabulary, so it cannot join the ensemble",
        )

    def extended(self, data: DataInfo) -> DataInfo:
        """The new data's description, with this model's words first and in their old places."""
        known = set(self.data.words)
        return replace(data, words=[*self.data.words, *(word for word in data.words if word not in known)])

    def transfer(self, captioner: Captioner, wanted: dict[str, Any]) -> None:
        """Copy the weights into a captioner whose vocabulary is `extended`. New words keep their initial ones."""
        self.check_architecture(wanted, ("width", "encoders"))
        ours, source = self.architecture["decoders"], []
        for index, spec in enumerate(wanted["decoders"]):
            first = [index] if len(wanted["decoders"]) > 1 else self.decoders
            like = [i for i in (*first, *range(len(ours))) if i < len(ours) and ours[i] == spec]
            require(like, f"{self.name} has no decoder {spec}; it has {ours}")
            source.append(like[0])
        weights = self.captioner_weights
        for key, target in captioner.state_dict().items():
            group, index, *rest = key.split(".")
            old = weights[".".join((group, str(source[int(index)]), *rest)) if group in ("decoders", "heads") else key]
            if group == "heads" and rest == ["bias"]:
                target.fill_(old.min())  # a new word starts as unlikely as the rarest old one
            (target[: len(old)] if group in ("heads", "embedding") else target).copy_(old)
