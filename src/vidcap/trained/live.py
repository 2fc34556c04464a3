"""The three kinds of model that caption videos which are in no data set: trained, pretrained and served."""

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vidcap.core.batch import Clips
from vidcap.core.clip import Caption
from vidcap.core.files import digest, digest_files
from vidcap.core.run import weights_hash
from vidcap.decoding.ensemble import Member
from vidcap.decoding.search import SETTINGS
from vidcap.errors import VidcapError, require
from vidcap.features.live import LiveFeatures, Pixels
from vidcap.features.pretrained import revision_of
from vidcap.models.architecture import is_pretrained
from vidcap.models.served import REQUESTS_AT_ONCE, NoAnswer, ServedModel
from vidcap.models.vlm.chat_model import ChatModel
from vidcap.models.vlm.conversation import Request
from vidcap.trained.model import TrainedModel
from vidcap.video.reader import Frames, Segment, declared_seconds, read_frames

USUAL_FRAMES = 4
MOST_FRAMES_BY_RATE = 64

Video = str | os.PathLike[str] | Frames | tuple[Path, Segment]  # a file or frame folder, its frames, or a segment


class LiveModel:
    """`prepare` needs no device, so threads run it ahead of `caption`."""

    clips_at_once = 1
    threads: int | None = None  # by default, as many as decoding can use

    def prepare(self, video: Video) -> Any:
        raise NotImplementedError

    def caption(self, clips: Sequence[Any]) -> Sequence[Caption | VidcapError]:
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        """All that its captions depend on, by the names that a user knows."""
        raise NotImplementedError

    def n_best(self, clips: Sequence[Any], count: int) -> list[list[tuple[str, float]]]:
        raise VidcapError("n-best captions need vidcap's own models; run a `zero_shot_` experiment, and name its run")


class Trained(LiveModel):
    clips_at_once = 16

    def __init__(
        self, models: Sequence[TrainedModel], device: torch.device, prompt: str | None, **search: int | None
    ) -> None:
        takes_prompts = all(is_pretrained(model.architecture) for model in models)
        require(takes_prompts or not prompt, f"{models[0].name}: a model that was trained from scratch takes no prompt")
        self.models, self.prompt = models, prompt or ""
        self.search = replace(models[0].search, **{key: value for key, value in search.items() if value is not None})  # type: ignore[arg-type]
        self.search.check()
        self.features = LiveFeatures(device)
        for model in models:
            model.check_ensemble(models[0].captioner)
            model.captioner.to(device)
            for name, recipe in model.data.recipes.items():
                self.features.add(recipe, f"{model.name}: the features '{name}'", model.data.revisions)

    def prepare(self, video: Video) -> tuple[Pixels, float]:
        return self.features.pixels(functools.partial(_frames, video)), _seconds(video)

    @torch.no_grad()
    def caption(self, clips: Sequence[tuple[Pixels, float]]) -> list[Caption]:
        return self.search.with_confidence(self._members(clips))

    @torch.no_grad()
    def n_best(self, clips: Sequence[tuple[Pixels, float]], count: int) -> list[list[tuple[str, float]]]:
        return self.search.n_best(self._members(clips), count)

    def settings(self) -> dict[str, Any]:
        weights = [[weights_hash(model.path), model.chosen] for model in self.models if model.path]
        return {"model": weights, "prompt": self.prompt} | {key: getattr(self.search, key) for key in SETTINGS}

    def _members(self, clips: Sequence[tuple[Pixels, float]]) -> list[Member]:
        pixels, seconds = zip(*clips, strict=True)
        known: list[dict[str, Tensor]] = [{} for _ in clips]
        members = []
        for model in self.models:
            each = [self.features.compute(model.data.recipes, *clip) for clip in zip(pixels, known, strict=True)]
            features = {name: torch.stack([clip[name] for clip in each])[:, None] for name in model.data.recipes}
            batch = Clips([""] * len(clips), features, prompts=[self.prompt] * len(clips), seconds=list(seconds))
            members += model.own_members(batch)
        return members


@dataclass
class Asking:
    """What a model that vidcap did not train is shown and asked."""

    prompt: str
    frames: int | None  # with `fps`, the most
    fps: float | None

    def shown(self, video: Video) -> tuple[Frames, Request]:
        seconds, count = _seconds(video), self.frames or USUAL_FRAMES
        if self.fps and seconds:
            count = min(max(1, round(seconds * self.fps)), self.frames or MOST_FRAMES_BY_RATE)
        return _frames(video, count), Request(self.prompt, seconds)


class Pretrained(LiveModel):
    def __init__(self, name: str, device: torch.device, asking: Asking, beam_size: int) -> None:
        self.name, self.model, self.asking, self.beam_size = name, ChatModel(name, device), asking, beam_size
        self.clips_at_once = max(1, 32 // (asking.frames or USUAL_FRAMES)) if not asking.fps else 1

    def prepare(self, video: Video) -> tuple[Frames, Request]:
        return self.asking.shown(video)

    def caption(self, clips: Sequence[tuple[Frames, Request]]) -> list[Caption | VidcapError]:
        frames, requests = zip(*clips, strict=True)
        return self.model.ask(frames, requests, self.beam_size)

    def settings(self) -> dict[str, Any]:
        model = [_content(name) for name in (self.name, self.model.base)]
        return {"model": model, "beam_size": self.beam_size} | vars(self.asking)


class Served(LiveModel):
    def __init__(self, name: str, asking: Asking, requests: int | None) -> None:
        self.model, self.asking, self.threads = ServedModel(name), asking, requests or REQUESTS_AT_ONCE

    def prepare(self, video: Video) -> Caption | NoAnswer:
        frames, request = self.asking.shown(video)
        try:
            text, confidence = self.model.ask(request.prompt, frames)
        except NoAnswer as error:
            return error
        return Caption(" ".join(text.split()), confidence)

    def caption(self, clips: Sequence[Caption | NoAnswer]) -> Sequence[Caption | NoAnswer]:
        return clips

    def settings(self) -> dict[str, Any]:
        """Without the address, as a cluster gives the same server another one each day."""
        return {"model": self.model.name} | vars(self.asking)


def _content(model: str) -> str:
    if not Path(model).is_dir():
        return f"{model} {revision_of(model)}"
    return digest(list(digest_files(sorted(filter(Path.is_file, Path(model).iterdir()))).values()))


def _seconds(video: Video) -> float:
    if isinstance(video, str | os.PathLike):
        return declared_seconds(Path(video))
    return declared_seconds(*video) if isinstance(video, tuple) else 0.0


def _frames(video: Video, count: int) -> Frames:
    if isinstance(video, str | os.PathLike):
        return read_frames(Path(video), count)
    if isinstance(video, tuple):
        return read_frames(video[0], count, video[1])
    frames = np.asarray(video)
    require(
        frames.ndim == 4 and frames.shape[-1] == 3 and frames.size and frames.dtype == np.uint8,
        f"expected a path, or (frames, height, width, 3) bytes in RGB order; found {frames.dtype} of {frames.shape}",
    )
    return frames[(2 * np.arange(count) + 1) * len(frames) // (2 * count)]
