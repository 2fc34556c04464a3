"""This module gives trained, pretrained and served models one interface for captioning video files."""

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vidcap.core.batch import Clips
from vidcap.core.clip import Caption
from vidcap.core.files import digest, digest_files
from vidcap.core.run import weights_hash
from vidcap.decoding.ensemble import Member
from vidcap.decoding.search import NEUTRAL, SETTINGS
from vidcap.errors import VidcapError, require
from vidcap.features.live import LiveFeatures
from vidcap.features.pipeline import Pixels
from vidcap.features.pretrained import revision_of
from vidcap.models.architecture import is_pretrained
from vidcap.models.served import REQUESTS_AT_ONCE, ServedModel
from vidcap.models.vlm.chat_model import ChatModel
from vidcap.models.vlm.conversation import Request
from vidcap.text.answers import NoAnswer
from vidcap.trained.model import TrainedModel
from vidcap.video.reader import Frames, Segment, declared_seconds, read_frames, seconds

USUAL_FRAMES = 4
MOST_FRAMES_BY_RATE = 64

Video = str | os.PathLike[str] | Frames | tuple[Path, Segment]  # a file or frame folder, its frames, or a segment


class LiveModel:
    """A model that captions videos directly, with no data set or feature store."""

    clips_at_once = 1
    requests_at_once: int | None = None  # set for a model on a server, whose `caption` threads may call
    takes_prompts = True

    def prepare(self, video: Video, prompt: str) -> Any:
        """Decode one clip for `caption`. This needs no device, so threads run it ahead. `prompt` may be empty."""
        raise NotImplementedError

    def caption(self, clips: Sequence[Any]) -> Sequence[Caption | VidcapError]:
        """Return a caption for each prepared clip, or the error that kept that one clip from having one."""
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        """Return everything that the captions depend on, under the names that a user knows."""
        raise NotImplementedError

    def n_best(self, clips: Sequence[Any], count: int) -> list[list[tuple[str, float]]]:
        raise VidcapError("n-best captions need vidcap's own models; run a `zero_shot_` experiment, and name its run")


class _DecodedClip(NamedTuple):
    pixels: Pixels
    seconds: float
    prompt: str


class Trained(LiveModel):
    """A model that vidcap trained, or an ensemble of such models."""

    clips_at_once = 16

    def __init__(
        self, models: Sequence[TrainedModel], device: torch.device, prompt: str | None, **search: float | None
    ) -> None:
        self.takes_prompts = all(is_pretrained(model.architecture) for model in models)
        require(
            self.takes_prompts or not prompt,
            f"{models[0].name}: a model that was trained from scratch takes no prompt, style or length",
        )
        self.models, self.prompt = models, prompt or ""
        self.search = replace(models[0].search, **{key: value for key, value in search.items() if value is not None})  # type: ignore[arg-type]
        self.search.check()
        self.features = LiveFeatures(device)
        for model in models:
            model.check_ensemble(models[0].captioner)
            model.captioner.to(device)
            for name, recipe in model.data.recipes.items():
                self.features.add(recipe, f"{model.name}: the features '{name}'", model.data.revisions)

    def prepare(self, video: Video, prompt: str) -> _DecodedClip:
        pixels = self.features.pixels(functools.partial(_frames, video))
        return _DecodedClip(pixels, _declared_seconds(video), prompt or self.prompt)

    @torch.no_grad()
    def caption(self, clips: Sequence[_DecodedClip]) -> list[Caption | VidcapError]:
        captions = self.search.with_confidence(self._members(clips))  # a chat model's refusal comes back empty
        return [each if each.text else NoAnswer("the model gave no caption") for each in captions]

    @torch.no_grad()
    def n_best(self, clips: Sequence[_DecodedClip], count: int) -> list[list[tuple[str, float]]]:
        return self.search.n_best(self._members(clips), count)

    def settings(self) -> dict[str, Any]:
        weights = [[weights_hash(model.path), model.chosen] for model in self.models if model.path]
        # A job's record leaves out the settings that do nothing.
        search = {key: value for key in SETTINGS if (value := getattr(self.search, key)) != NEUTRAL.get(key)}
        return {"model": weights, "prompt": self.prompt} | search

    def _members(self, clips: Sequence[_DecodedClip]) -> list[Member]:
        pixels, lengths, prompts = zip(*clips, strict=True)
        known: dict[str, Tensor] = {}
        members = []
        for model in self.models:
            computed = self.features.compute(model.data.recipes, pixels, known)
            features = {name: values[:, None] for name, values in computed.items()}  # one view of each clip
            batch = Clips([""] * len(clips), features, prompts=list(prompts), seconds=list(lengths))
            members += model.own_members(batch)
        return members


@dataclass
class Question:
    """The prompt and the number of frames for a model that vidcap did not train."""

    prompt: str
    frames: int | None  # with `fps`, the most
    fps: float | None

    def about(self, video: Video, prompt: str) -> tuple[Frames, Request]:
        """Return a clip's frames and its request. A clip's own prompt, if it has one, replaces the general one."""
        length, count = _declared_seconds(video), self.frames or USUAL_FRAMES
        if isinstance(video, str | os.PathLike) and (self.fps or not length) and os.path.isfile(video):
            length = seconds(Path(video))  # a header may give no length, or that of the sound
        if self.fps and length:
            count = min(max(1, round(length * self.fps)), self.frames or MOST_FRAMES_BY_RATE)
        return _frames(video, count), Request(prompt or self.prompt, length)


class Pretrained(LiveModel):
    """A vision-language model that transformers runs in this process."""

    def __init__(self, name: str, device: torch.device, question: Question, beam_size: int) -> None:
        self.name, self.model, self.question, self.beam_size = name, ChatModel(name, device), question, beam_size
        self.clips_at_once = max(1, 32 // (question.frames or USUAL_FRAMES)) if not question.fps else 1

    def prepare(self, video: Video, prompt: str) -> tuple[Frames, Request]:
        return self.question.about(video, prompt)

    def caption(self, clips: Sequence[tuple[Frames, Request]]) -> list[Caption | VidcapError]:
        frames, requests = zip(*clips, strict=True)
        return self.model.ask(frames, requests, self.beam_size)

    def settings(self) -> dict[str, Any]:
        model = [_weights_id(name) for name in (self.name, self.model.base)]
        return {"model": model, "beam_size": self.beam_size} | vars(self.question)


class Served(LiveModel):
    """A model behind an OpenAI-compatible address."""

    def __init__(self, name: str, question: Question, requests: int | None) -> None:
        self.model, self.question, self.requests_at_once = ServedModel(name), question, requests or REQUESTS_AT_ONCE

    def prepare(self, video: Video, prompt: str) -> tuple[Frames, Request]:
        return self.question.about(video, prompt)

    def caption(self, clips: Sequence[tuple[Frames, Request]]) -> list[Caption]:
        return [self.model.ask(request.prompt, frames) for frames, request in clips]

    def settings(self) -> dict[str, Any]:
        """Return the settings without the address, as a cluster moves the same server from day to day."""
        return {"model": self.model.name} | vars(self.question)


def _weights_id(model: str) -> str:
    """Identify a hub model by its revision, and a folder by the digests of its files."""
    if not Path(model).is_dir():
        return f"{model} {revision_of(model)}"
    return digest(list(digest_files(sorted(filter(Path.is_file, Path(model).iterdir()))).values()))


def _declared_seconds(video: Video) -> float:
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
