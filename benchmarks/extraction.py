"""Extraction from real files, against its backbone alone."""

import tempfile
from pathlib import Path

import torch

from benchmarks.timing import DEVICE, interleaved
from vidcap.core.paths import data_dir
from vidcap.features.backbones import ImageBackbone
from vidcap.features.extraction import Job, extract
from vidcap.features.store import Store
from vidcap.video.files import find_videos

FRAMES, VIEWS = 16, [0, 1, 2]


@torch.no_grad()
def extraction(repeats):
    videos = find_videos(data_dir() / "msvd")
    videos = videos[:: max(1, len(videos) // (32 if DEVICE.type == "cuda" else 5))]
    if not videos:
        print("Skipping extraction: it needs MSVD clips under VIDCAP_DATA/msvd")
        return []
    backbone = ImageBackbone("timm/resnet18.a1_in1k", 224)
    backbone.load()
    backbone.to(DEVICE).eval()
    pixels = torch.randint(0, 255, (FRAMES, 224, 224, 3), dtype=torch.uint8, device=DEVICE).permute(0, 3, 1, 2)

    def alone(_):
        for _ in range(len(videos) * len(VIEWS)):
            backbone(pixels)

    def ours(_):
        with tempfile.TemporaryDirectory() as folder:
            jobs = [Job(video, video.name, {"x": VIEWS}) for video in videos]
            assert not extract(jobs, {"x": backbone}, {"x": Store(Path(folder), {})}, FRAMES, DEVICE)

    times = interleaved({"baseline_s": alone, "ours_s": ours}, repeats)
    rate = len(videos) * len(VIEWS) * FRAMES / times["ours_s"]
    return [{"work": "Extraction, K = 2, ResNet-18", **times, "frames_per_s": rate}]
