"""From a model and a video to a sentence."""

import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from torch import Tensor

from vidcap.core.batch import Clips
from vidcap.core.devices import default_device
from vidcap.core.progress import map_ahead, progress
from vidcap.decoding.ensemble import Member
from vidcap.errors import VidcapError, require, require_at_least
from vidcap.features.live import LiveFeatures, Pixels
from vidcap.features.pretrained import trusting
from vidcap.models.vlm.chat_model import ChatModel
from vidcap.models.vlm.lora import PROMPT
from vidcap.text.subtitles import Cue, merged
from vidcap.trained import TrainedModel
from vidcap.trained.export_files import is_exported
from vidcap.trained.locations import config_folder
from vidcap.video.reader import Frames, Segment, UnreadableVideo, read_frames, seconds, windows

CLIPS_AT_ONCE = 16
ZERO_SHOT_FRAMES = 4
SHORTEST_WINDOW = 0.1  # seconds

Source = str | os.PathLike[str]
Video = Source | Frames | tuple[Path, Segment]  # a file or frame folder, its frames, or a segment of a file
Describe = Callable[[Sequence[Any]], Sequence[Any]]  # from prepared clips to a result for each


class VideoCaptioner:
    """Captions videos with a trained model, an ensemble of several, or a pretrained vision-language model.

    Args:
        runs: A run folder, checkpoint, exported folder or hub name; or a list of them, searched as the first is.
        device: By default, CUDA if there is one.
        beam_size: In place of the model's own.
        consensus: In place of the model's own number of samples. 0 is plain beam search.
        trust: Let someone else's model run code of its own.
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
            with trusting(trust):
                self._model = _ZeroShot(os.path.expanduser(sources[0]), self.device, prompt, frames, beam_size)
        else:
            require(
                prompt is None and frames is None,
                f"{sources[0]}: a trained model keeps the prompt and the number of frames that it was trained with",
            )
            with trusting(trust):
                models = [model for source in sources for model in TrainedModel.load(os.fspath(source), trust).team]
                self._model = _Trained(models, self.device, beam_size=beam_size, consensus=consensus)

    @overload
    def __call__(self, video: Source | Frames) -> str: ...

    @overload
    def __call__(self, video: list[Any]) -> list[str]: ...

    def __call__(self, video: Any) -> str | list[str]:
        """The caption of a file, or of an array of (frames, height, width, RGB) bytes. A list gives a list."""
        return self._apply(self._model.caption, video)

    def n_best(self, video: Any, count: int = 5) -> Any:
        """Up to `count` pairs of a caption and its score, best first. A list of videos gives a list of those.

        Beam search scores by log-probability over length, and consensus by CIDEr against the model's own samples.
        """
        require_at_least(1, count=count)
        return self._apply(functools.partial(self._model.n_best, count=count), video)

    def over_time(self, video: Source, every: float) -> Iterator[Cue]:
        """A caption for each `every` seconds of a long file, as (start, end, caption). Equal neighbours are merged."""
        require(SHORTEST_WINDOW <= every < math.inf, f"every is {every}, but must be at least {SHORTEST_WINDOW} s")
        path = Path(video)
        spans = windows(seconds(path), every)
        captions = _or_raise(self.each((path, span) for span in spans))
        timed = zip(progress(spans, "Captioning", "window"), captions, strict=True)
        return merged(Cue(start, end, caption) for (start, end), caption in timed)

    def each(self, videos: Iterable[Video]) -> Iterator[str | UnreadableVideo]:
        """Captions in order, with an error in place of an unreadable video's. Decoding runs ahead of the model."""
        return self._in_batches(self._model.caption, videos)

    def _apply(self, describe: Describe, video: Any) -> Any:
        several = isinstance(video, Iterable) and not isinstance(video, str | np.ndarray | Tensor)
        videos = list(video) if several else [video]
        if several and videos and np.ndim(videos[0]) == 3:  # one video, as a list of its frames
            several, videos = False, [np.stack(videos)]
        results = list(_or_raise(self._in_batches(describe, videos)))
        return results if several else results[0]

    def _in_batches(self, describe: Describe, videos: Iterable[Video]) -> Iterator[Any]:
        ahead = map_ahead(self._prepare, videos)
        while prepared := list(itertools.islice(ahead, self._model.clips_at_once)):
            readable = [each for each in prepared if not isinstance(each, UnreadableVideo)]
            results = iter(describe(readable) if readable else [])
            yield from (each if isinstance(each, UnreadableVideo) else next(results) for each in prepared)

    def _prepare(self, video: Video) -> Any:
        try:
            return self._model.prepare(video)
        except UnreadableVideo as error:
            return error


def _or_raise(results: Iterable[Any]) -> Iterator[Any]:
    for result in results:
        if isinstance(result, UnreadableVideo):
            raise result
        yield result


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
                self.features.add(recipe, f"{model.name}: the features '{name}'", model.data.revisions)

    def prepare(self, video: Video) -> Pixels:
        return self.features.pixels(functools.partial(_frames, video))

    @torch.no_grad()
    def caption(self, clips: Sequence[Pixels]) -> list[str]:
        return self.search(self._members(clips))

    @torch.no_grad()
    def n_best(self, clips: Sequence[Pixels], count: int) -> list[list[tuple[str, float]]]:
        return self.search.n_best(self._members(clips), count)

    def _members(self, clips: Sequence[Pixels]) -> list[Member]:
        known: list[dict[str, Tensor]] = [{} for _ in clips]
        members = []
        for model in self.models:
            each = [self.features.compute(model.data.recipes, *clip) for clip in zip(clips, known, strict=True)]
            features = {name: torch.stack([clip[name] for clip in each])[:, None] for name in model.data.recipes}
            members += model.own_members(Clips([""] * len(clips), features))
        return members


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

    def n_best(self, clips: Sequence[Frames], count: int) -> list[list[tuple[str, float]]]:
        raise VidcapError("n-best captions need vidcap's own models; run a `zero_shot_` experiment, and name its run")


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
