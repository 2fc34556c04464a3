"""Where a model is, given what the user calls it: a run, a checkpoint, an exported folder or a hub name."""

import re
from pathlib import Path

from vidcap.core.files import runs_dir
from vidcap.core.run import find_checkpoint
from vidcap.errors import VidcapError, require
from vidcap.features.pretrained import name_of, revision_of
from vidcap.models.vlm.chat_model import ADAPTER_CONFIG
from vidcap.trained.export_files import CONFIG, is_exported


def is_hub_name(source: str | Path) -> bool:
    """`owner/model`, unless it is a path here or looks like a mistyped one."""
    found = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*(@[\w.-]+)?", str(source))
    if not found or str(source).endswith(".ckpt"):
        return False
    return not Path(found[1]).exists() and found[1] != runs_dir().name


def config_folder(source: str | Path) -> Path | None:
    """The folder with the config of an exported or pretrained model, or of an adapter. None for a run or checkpoint."""
    if is_hub_name(source):
        return _download(str(source), CONFIG)
    folder = Path(source).expanduser()
    return folder if (folder / CONFIG).is_file() or (folder / ADAPTER_CONFIG).is_file() else None


def locate(source: str | Path) -> Path:
    """A checkpoint file, or an exported folder on this machine."""
    folder = config_folder(source)
    if folder is None:
        return find_checkpoint(source)
    if not is_exported(folder):
        raise VidcapError(f"{source}: vidcap did not export this model; to fine-tune it, start from `lora_folder`")
    if is_hub_name(source):
        _download(str(source), "*")
    return folder


def _download(name: str, files: str) -> Path:
    """The folder with a hub model's `files`, at its recorded revision."""
    from huggingface_hub import snapshot_download

    try:
        folder = Path(snapshot_download(name_of(name), revision=revision_of(name), allow_patterns=files))
    except Exception as error:  # the hub's client raises its own, and its HTTP library's
        raise VidcapError(f"{name}: no such run folder or checkpoint; and {' '.join(str(error).split())}") from error
    require(
        (folder / CONFIG).is_file(), f"{name}: no such run folder or checkpoint, and the hub has no {CONFIG} for it"
    )
    return folder
