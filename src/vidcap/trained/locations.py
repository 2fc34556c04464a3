"""Where a model is, given what the user calls it: a run, a checkpoint, an exported folder or a hub name."""

import re
from pathlib import Path

from vidcap.core.checkpoint_files import find_checkpoint
from vidcap.core.files import runs_dir
from vidcap.errors import VidcapError
from vidcap.trained.export_files import CONFIG, TENSORS, is_exported


def is_hub_name(source: str | Path) -> bool:
    """`owner/model`, unless it is a path here or looks like a mistyped one."""
    found = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*", str(source))
    if not found or str(source).endswith(".ckpt"):
        return False
    return not Path(found[1]).exists() and found[1] != runs_dir().name


def config_folder(source: str | Path) -> Path | None:
    """The folder with the `config.json` of an exported or pretrained model. None for a run or checkpoint."""
    if is_hub_name(source):
        return _download(str(source), CONFIG).parent
    folder = Path(source).expanduser()
    return folder if (folder / CONFIG).is_file() else None


def locate(source: str | Path) -> Path:
    """A checkpoint file, or an exported folder on this machine."""
    folder = config_folder(source)
    if folder is None:
        return find_checkpoint(source)
    if not is_exported(folder):
        raise VidcapError(f"{source}: vidcap did not export this model; to fine-tune it, start from `lora_folder`")
    if is_hub_name(source):
        _download(str(source), TENSORS, revision=folder.name)
    return folder


def weights_file(source: str | Path) -> Path:
    path = locate(source)
    return path / TENSORS if path.is_dir() else path


def _download(name: str, file: str, revision: str | None = None) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, file, revision=revision))
    except Exception as error:  # the hub's client raises its own, and its HTTP library's
        cause = str(error).strip().split("\n")[0]
        raise VidcapError(
            f"{name}: no such run folder or checkpoint, and the hub has no {file} for it ({cause})"
        ) from error
