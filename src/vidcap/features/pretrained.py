"""Loading pretrained models by hub name or from a folder."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from vidcap.core.checkpoint_files import find_checkpoint
from vidcap.core.files import digest, digest_files
from vidcap.errors import VidcapError, some


@contextmanager
def loading(model: str) -> Iterator[None]:
    """Keep the libraries' chatter out of the log, and the training run's random numbers unused."""
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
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
        if had_bars:
            logging.enable_progress_bar()


def load_pretrained(auto_class: Any, model: str, output: Callable[[Any], Tensor] | None = None, **options: Any) -> Any:
    """`auto_class.from_pretrained`, in float32 by default, for a checkpoint that has all the weights we need.

    transformers fills in missing weights at random. Some do not matter, such as the pooler of a model whose hidden
    states are read. To allow those, give `output`, which runs a network on any fixed input as the caller will.
    """
    with loading(model):
        options = {"dtype": torch.float32, **options}
        network, report = auto_class.from_pretrained(model, output_loading_info=True, **options)
        missing = sorted(report["missing_keys"])
        if missing and (output is None or _depends_on(network, missing, output)):
            raise lacks_weights(model, missing)
    return network


def lacks_weights(model: str, missing: list[str]) -> VidcapError:
    return VidcapError(
        f"the checkpoint of '{model}' lacks weights that its output depends on ({some(missing)}), so they would be "
        "random; use a checkpoint that was saved from a whole model of this kind"
    )


@torch.no_grad()
def _depends_on(network: Any, names: list[str], output: Callable[[Any], Tensor]) -> bool:
    """Whether the output changes when the named weights are NaN."""
    state = network.state_dict()
    originals = {name: state[name].clone() for name in names if state[name].is_floating_point()}
    before = output(network)

    for name in originals:
        state[name].fill_(torch.nan)
    after = output(network)

    for name, values in originals.items():
        state[name].copy_(values)
    return not torch.equal(before, after)


def model_json(model: str, name: str) -> dict[str, Any]:
    from huggingface_hub import hf_hub_download

    path = Path(model) / name if Path(model).is_dir() else Path(hf_hub_download(model, name))
    return json.loads(path.read_text(encoding="utf-8"))


def weights_digest(model: str) -> str | None:
    """For a local model, run or file, a hash of its content, so that retraining it makes new features."""
    path = Path(model)
    if not path.exists():
        return None

    if (path / "config.json").exists():
        files = sorted(file for file in path.iterdir() if file.is_file())
    else:
        files = [find_checkpoint(path)]
    return digest(list(digest_files(files).values()))


Precision = Literal["float32", "bfloat16", "float16", "auto"]


@contextmanager
def autocast(precision: Precision, device: torch.device) -> Iterator[None]:
    dtype = fastest(device) if precision == "auto" else getattr(torch, precision)
    attention = _AttentionByHead() if (device.type, dtype) == ("cpu", torch.bfloat16) else nullcontext()
    with torch.autocast(device.type, None if dtype == torch.float32 else dtype, dtype != torch.float32), attention:
        yield


def fastest(device: torch.device) -> torch.dtype:
    """16 bits where the device has instructions for them. Elsewhere they are slower than 32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"):
        return torch.bfloat16
    return torch.float32


class _AttentionByHead(TorchFunctionMode):
    """torch's fused attention gains nothing from bf16 on most CPUs. Plain products, a head at a time, take half."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        if function is F.scaled_dot_product_attention and len(args) == 3 and _is_plain(options):
            return _attend(options.get("scale"), *args)
        return function(*args, **options)


def _is_plain(options: dict[str, Any]) -> bool:
    flags = ("dropout_p", "is_causal", "enable_gqa")
    return options.get("attn_mask") is None and not any(options.get(flag) for flag in flags)


def _attend(scale: float | None, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """(batch, heads, tokens, channels)"""
    queries = queries * (scale or queries.shape[-1] ** -0.5)
    heads = zip(queries.unbind(1), keys.unbind(1), values.unbind(1), strict=True)
    return torch.stack([(query @ key.mT).softmax(-1) @ value for query, key, value in heads], 1)
