"""Finding and safely opening checkpoints. They are Lightning's, with a `vidcap` entry that lets them stand alone."""

import pickle
from pathlib import Path
from typing import Any

import torch

from vidcap.errors import VidcapError, check_format, require

FORMAT = 2
BEST = Path("checkpoints/best.ckpt")  # in a run folder
LAST = Path("checkpoints/last.ckpt")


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
