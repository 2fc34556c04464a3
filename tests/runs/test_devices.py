"""No GPU is needed: `nvidia-smi` is a script, and torch's answers about CUDA are patched."""

import logging
import os
from pathlib import Path

import pytest
import torch

from vidcap.core import devices
from vidcap.errors import VidcapError

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def v100(isolated, monkeypatch, caplog):
    script = Path("nvidia-smi")
    script.write_text("#!/bin/sh\necho 'Tesla V100-SXM2-16GB, 535.104.05'\n")
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(logging.getLogger("vidcap"), "propagate", True)
    caplog.set_level(logging.INFO, "vidcap")
    devices._warn_of_idle_gpu.cache_clear()


@pytest.mark.parametrize(("cuda", "cause"), [(None, "has no CUDA"), ("13.0", "CUDA 13.0 does not start")])
def test_a_gpu_that_torch_does_not_see_is_named_once(cuda, cause, monkeypatch, caplog):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    devices.announce("Extracting", devices.default_device())
    devices.announce("Training", CPU)
    first, warning, second = caplog.messages
    assert (first, second) == ("Extracting on the CPU", "Training on the CPU")
    assert "Tesla V100-SXM2-16GB with driver 535.104.05" in warning and cause in warning and "CUDA 12.6" in warning


def test_a_gpu_hidden_on_purpose_is_not_mentioned(monkeypatch, caplog):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    devices.announce("Training", CPU)
    assert caplog.messages == ["Training on the CPU"]


def test_a_gpu_without_kernels_is_avoided_or_refused(monkeypatch):
    def ones(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nFor debugging...")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla V100")
    monkeypatch.setattr(torch, "ones", ones)
    assert devices.default_device() == CPU
    with pytest.raises(VidcapError, match=r"Tesla V100 \(CUDA error: no kernel image.*device\). .* install the build"):
        devices.announce("Training", torch.device("cuda"))
