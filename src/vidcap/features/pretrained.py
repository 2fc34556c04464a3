"""Loading pretrained models by hub name or from a folder."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vidcap.core.checkpoint_files import find_checkpoint
from vidcap.core.errors import VidcapError
from vidcap.core.files import digest, digest_files


@contextmanager
def loading(model: str) -> Iterator[None]:
    """Keep the libraries' chatter out of the log, and the training run's random numbers unused."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    except VidcapError:
        raise
    except Exception as error:  # the hub, timm and transformers each raise their own
        cause = str(error).strip().split("\n")[0]
        raise VidcapError(f"cannot load the model '{model}' (give a hub name or a folder): {cause}") from error
    finally:
        logging.set_verbosity(verbosity)


def model_json(model: str, name: str) -> dict[str, Any]:
    from huggingface_hub import hf_hub_download

    path = Path(model) / name if Path(model).is_dir() else Path(hf_hub_download(model, name))
    return json.loads(path.read_text(encoding="utf-8"))


def weights_digest(model: str) -> str | None:
    """For a local model, run or file, a hash of its content, so that retraining it makes new features."""
    path = Path(model)
    if not path.exists():
        return None
    is_model = (path / "config.json").exists()
    files = sorted(f for f in path.iterdir() if f.is_file()) if is_model else [find_checkpoint(path)]
    return digest(list(digest_files(files).values()))


class Normalize(nn.Module):
    """Bytes to the floats that a model was trained on."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1))

    @classmethod
    def of(cls, model: str) -> "Normalize":
        config = model_json(model, "preprocessor_config.json")
        return cls(config["image_mean"], config["image_std"])

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std
