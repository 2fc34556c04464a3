"""From a model and a video to a sentence."""

import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from torch import Tensor

from vidcap.core.batch import Clips
from vidcap.core.devices import default_device
from vidcap.core.errors import VidcapError, require, require_at_least
from vidcap.features.live import LiveFeatures, Pixels
from vidcap.models.chat_model import ChatModel
from vidcap.models.lora import PROMPT
from vidcap.runs.config import make_importable
from vidcap.runs.folder import RunFolder
from vidcap.trained import TrainedModel
from vidcap.trained.export_files import is_exported
from vidcap.trained.locations import config_folder, locate
from vidcap.video.ahead import map_ahead
from vidcap.video.reader import Frames, Segment, UnreadableVideo, read_frames

CLIPS_AT_ONCE = 16
ZERO_SHOT_FRAMES = 4

Source = str | os.PathLike[str]
Video = Source | Frames | tuple[Path, Segment]  # a file or frame folder, its frames, or a segment of a file


def load_model(source: Source, trust: bool = False) -> TrainedModel:
    """A run may use classes from the working directory or from beside its YAML file. An export gets no such help."""
    path = locate(os.fspath(source))
    if path.is_file():
        folder = RunFolder(path.absolute().parent.parent)
        make_importable([str(Path.cwd()), *(folder.record.get("import_path", []) if folder.exists else [])])
    return TrainedModel.load(os.fspath(source), trust)


class VideoCaptioner:
    """Captions videos with a trained model, an ensemble of several, or a pretrained vision-language model.

    Args:
        runs: A run folder, checkpoint, exported folder or hub name; or a list of them, searched as the first is.
        device: By default, CUDA if there is one.
        beam_size: In place of the model's own.
        consensus: In place of the model's own number of samples. 0 is plain beam search.
        trust: Let an exported model name classes from outside vidcap.
        prompt: What to ask a pretrained model that vidcap did not train.
        frames: How many frames to show such a model.
    """

    def __init__(
        self,
        runs: Source | Sequence[Source],
        device: str | None = None,
        beam_size: int | None = None,
        *,
        consensus: int | None = None,
        trust: bool = False,
        prompt: str | None = None,
        frames: int | None = None,
    ) -> None:
        self.device = _device(device)
        sources = [runs] if isinstance(runs, str | os.PathLike) else list(runs)
        require(sources, "name at least one model")
        require_at_least(1, beam_size=beam_size, frames=frames)
        folder = config_folder(os.fspath(sources[0]))
        self._model: _Trained | _ZeroShot
        if folder and not is_exported(folder):
            require(
                len(sources) == 1 and not consensus, f"{sources[0]}: ensembles and consensus need vidcap's own models"
            )
            self._model = _ZeroShot(os.fspath(sources[0]), self.device, prompt, frames, beam_size)
        else:
            require(
                prompt is None and frames is None,
                f"{sources[0]}: a trained model keeps the prompt and the number of frames that it was trained with",
            )
            models = [load_model(source, trust) for source in sources]
            self._model = _Trained(models, self.device, beam_size=beam_size, consensus=consensus)

    @overload
    def __call__(self, video: Source | Frames) -> str: ...

    @overload
    def __call__(self, video: list[Any]) -> list[str]: ...

    def __call__(self, video: Any) -> str | list[str]:
        """The caption of a file, or of an array of (frames, height, width, RGB) bytes. A list gives a list."""
        several = isinstance(video, list | tuple)
        captions = []
        for result in self.each(video if several else [video]):
            if isinstance(result, UnreadableVideo):
                raise result
            captions.append(result)
        return captions if several else captions[0]

    def each(self, videos: Iterable[Video]) -> Iterator[str | UnreadableVideo]:
        """Captions in order, with an error in place of an unreadable video's. Decoding runs ahead of the model."""
        waiting: list[Any] = []
        for prepared in map_ahead(self._prepare, videos):
            waiting.append(prepared)
            if len(waiting) == self._model.clips_at_once:
                yield from self._finish(waiting)
                waiting = []
        yield from self._finish(waiting)

    def _prepare(self, video: Video) -> Any:
        try:
            return self._model.prepare(video)
        except UnreadableVideo as error:
            return error

    def _finish(self, prepared: Sequence[Any]) -> list[str | UnreadableVideo]:
        readable = [each for each in prepared if not isinstance(each, UnreadableVideo)]
        captions = iter(self._model.caption(readable) if readable else [])
        return [each if isinstance(each, UnreadableVideo) else next(captions) for each in prepared]


class _Trained:
    clips_at_once = CLIPS_AT_ONCE

    def __init__(self, models: Sequence[TrainedModel], device: torch.device, **search: int | None) -> None:
        self.models = models
        self.search = replace(models[0].search, **{key: value for key, value in search.items() if value is not None})  # type: ignore[arg-type]
        self.search.check()
        self.features = LiveFeatures(device)
        for model in models:
            model.check_ensemble(models[0].captioner)
            model.captioner.to(device)
            for name, recipe in model.data.recipes.items():
                self.features.add(recipe, f"{model.name}: the features '{name}'", model.data.tokenizer.get("revision"))

    def prepare(self, video: Video) -> Pixels:
        return self.features.pixels(functools.partial(_frames, video))

    @torch.no_grad()
    def caption(self, clips: Sequence[Pixels]) -> list[str]:
        known: list[dict[str, Tensor]] = [{} for _ in clips]
        members = []
        for model in self.models:
            each = [self.features.compute(model.data.recipes, *clip) for clip in zip(clips, known, strict=True)]
            features = {name: torch.stack([clip[name] for clip in each])[:, None] for name in model.data.recipes}
            members += model.members(Clips([""] * len(clips), features))
        return self.search(members)


class _ZeroShot:
    clips_at_once = 1

    def __init__(
        self, name: str, device: torch.device, prompt: str | None, frames: int | None, beams: int | None
    ) -> None:
        self.model = ChatModel(name, device)
        self.prompt, self.frames, self.beams = prompt or PROMPT, frames or ZERO_SHOT_FRAMES, beams or 1

    def prepare(self, video: Video) -> Frames:
        return _frames(video, self.frames)

    def caption(self, clips: Sequence[Frames]) -> list[str]:
        return [self.model.ask(frames, self.prompt, self.beams) for frames in clips]


def _device(name: str | None) -> torch.device:
    try:
        return torch.empty(0, device=name).device if name else default_device()
    except (RuntimeError, AssertionError) as error:
        raise VidcapError(f"cannot use the device '{name}': {str(error).splitlines()[0]}") from error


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
