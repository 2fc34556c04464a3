"""From a model and a video to a sentence."""

import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
import torch
from torch import Tensor

from vidcap.archive.items import Item, Row
from vidcap.archive.job import Job
from vidcap.core.clip import Caption
from vidcap.core.devices import default_device
from vidcap.core.progress import map_ahead, progress
from vidcap.errors import VidcapError, require, require_at_least
from vidcap.features.pretrained import trusting
from vidcap.models.served import is_served
from vidcap.models.vlm.lora import PROMPT
from vidcap.text.subtitles import Cue, merged
from vidcap.trained import TrainedModel
from vidcap.trained.export_files import is_exported
from vidcap.trained.live import Asking, LiveModel, Pretrained, Served, Trained, Video
from vidcap.trained.locations import config_folder
from vidcap.video.reader import Frames, Segment, UnreadableVideo, seconds, windows
from vidcap.video.shots import LONGEST, find_shots

SHORTEST_WINDOW = 0.1  # seconds

Source = str | os.PathLike[str]
Describe = Callable[[Sequence[Any]], Sequence[Any]]  # from prepared clips to a result for each


class VideoCaptioner:
    """Captions videos with a trained model, an ensemble of several, or a pretrained vision-language model.

    Args:
        runs: A run folder, checkpoint, exported folder, hub name or `NAME@ADDRESS`; or a list of vidcap's own models,
            searched as the first is.
        device: By default, CUDA if there is one.
        beam_size: In place of the model's own.
        consensus: In place of the model's own number of samples. 0 is plain beam search.
        trust: Let someone else's model run code of its own.
        prompt: What to ask a vision-language model.
        frames: How many frames to show a model that vidcap did not train; with `fps`, the most.
        fps: Show such a model so many frames for each second.
        requests: How many to have in flight, for a model at an address.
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
        fps: float | None = None,
        requests: int | None = None,
    ) -> None:
        self.device = _device(device)
        sources = [os.fspath(each) for each in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
        require(sources, "name at least one model")
        require_at_least(1, beam_size=beam_size, frames=frames, requests=requests)
        require(fps is None or 0 < fps < math.inf, f"fps is {fps}, but must be above 0")
        first, asking = sources[0], Asking(prompt or PROMPT, frames, fps)
        require(is_served(first) or not requests, "`requests` is for a model at an address, as in NAME@http://host/v1")
        is_own = not is_served(first) and (not (folder := config_folder(first)) or is_exported(folder))
        require(is_own or not (sources[1:] or consensus), "ensembles and consensus need vidcap's own models")

        self._model: LiveModel
        with trusting(trust):
            if is_own:
                require(
                    not (frames or fps), f"{first}: a trained model keeps the number of frames that it was trained with"
                )
                models = [model for source in sources for model in TrainedModel.load(source, trust).team]
                self._model = Trained(models, self.device, prompt, beam_size=beam_size, consensus=consensus)
            elif is_served(first):
                require(beam_size in (None, 1), "a model at an address has no beam search")
                self._model = Served(first, asking, requests)
            else:
                self._model = Pretrained(os.path.expanduser(first), self.device, asking, beam_size or 1)

    @overload
    def __call__(self, video: Source | Frames) -> str: ...

    @overload
    def __call__(self, video: list[Any]) -> list[str]: ...

    def __call__(self, video: Any) -> str | list[str]:
        """The caption of a file, or of an array of (frames, height, width, RGB) bytes. A list gives a list."""
        found = self._apply(self._model.caption, video)
        return [each.text for each in found] if isinstance(found, list) else found.text

    def n_best(self, video: Any, count: int = 5) -> Any:
        """Up to `count` pairs of a caption and its score, best first. A list of videos gives a list of those.

        Beam search scores by log-probability over length, and consensus by CIDEr against the model's own samples.
        """
        require_at_least(1, count=count)
        return self._apply(functools.partial(self._model.n_best, count=count), video)

    def over_time(self, video: Source, every: float | None = None, shots: bool = False) -> Iterator[Cue]:
        """(start, end, caption) for each `every` seconds of a long file, or each shot. Equal neighbours are merged."""
        require(every is not None or shots, "give `every`, or ask for shots")
        _check_every(every)
        spans = _spans(Path(video), every, shots)
        captions = _or_raise(self._in_batches(self._model.caption, ((Path(video), span) for span in spans)))
        timed = zip(progress(spans, "Captioning", "window"), captions, strict=True)
        return merged(Cue(start, end, caption.text) for (start, end), caption in timed)

    def write(
        self,
        videos: Source | Sequence[Source],
        output: Source | None = None,
        *,
        sidecar: bool | Literal["srt", "vtt"] = False,
        every: float | None = None,
        shots: bool = False,
        shard: tuple[int, int] = (1, 1),
    ) -> dict[str, int]:
        """Caption what is new in folders, lists of files or caption files, as `vidcap caption --output` does.

        Returns how many files were `captioned`, were `done` already, and `failed`.
        """
        _check_every(every)
        subtitles: Any = "srt" if sidecar is True else sidecar
        kind: Any = (subtitles if every or shots else "txt") if sidecar else None
        sources = [videos] if isinstance(videos, str | os.PathLike) else list(videos)
        job = Job(sources, Path(output).expanduser() if output else None, kind, shard)
        settings = self._model.settings() | {"every": every, "shots": shots}
        return dict(job.run(functools.partial(self.rows, every=every, shots=shots), settings))

    def rows(self, items: Iterable[Item], every: float | None = None, shots: bool = False) -> Iterator[list[Row]]:
        """Each item's, in order. Batches run on across files, and a failure is a row with its cause."""

        def plan(item: Item) -> tuple[Path, Sequence[Segment | None] | UnreadableVideo]:
            try:
                return item.path, item.segments or (_spans(item.path, every, shots) if every or shots else [None])
            except UnreadableVideo as error:
                return item.path, error

        _check_every(every)
        ahead, behind = itertools.tee(map_ahead(plan, items))
        readable = ((path, spans) for path, spans in ahead if not isinstance(spans, UnreadableVideo))
        clips = ((path, span) if span else path for path, spans in readable for span in spans)
        results = self._in_batches(self._model.caption, clips)
        for path, spans in behind:
            if isinstance(spans, UnreadableVideo):
                yield [_row(path, None, spans)]
            else:
                yield [_row(path, span, next(results)) for span in spans]

    def _apply(self, describe: Describe, video: Any) -> Any:
        several = isinstance(video, Iterable) and not isinstance(video, str | np.ndarray | Tensor)
        videos = list(video) if several else [video]
        if several and videos and np.ndim(videos[0]) == 3:  # one video, as a list of its frames
            several, videos = False, [np.stack(videos)]
        results = list(_or_raise(self._in_batches(describe, videos)))
        return results if several else results[0]

    def _in_batches(self, describe: Describe, videos: Iterable[Video]) -> Iterator[Any]:
        """Results in order, with an error in place of one that failed. Decoding runs ahead of the model."""
        ahead = map_ahead(self._prepare, videos, self._model.threads, self._model.clips_at_once)
        while prepared := list(itertools.islice(ahead, self._model.clips_at_once)):
            readable = [each for each in prepared if not isinstance(each, UnreadableVideo)]
            results = iter(describe(readable) if readable else [])
            yield from (each if isinstance(each, UnreadableVideo) else next(results) for each in prepared)

    def _prepare(self, video: Video) -> Any:
        try:
            return self._model.prepare(video)
        except UnreadableVideo as error:
            return error


def _check_every(every: float | None) -> None:
    is_sound = every is None or SHORTEST_WINDOW <= every < math.inf
    require(is_sound, f"every is {every}, but must be at least {SHORTEST_WINDOW} s")


def _spans(path: Path, every: float | None, shots: bool) -> list[Segment]:
    return find_shots(path, every or LONGEST) if shots or not every else windows(seconds(path), every)


def _row(path: Path, span: Segment | None, result: Caption | VidcapError) -> Row:
    times: Any = {"start": round(span[0], 3), "end": round(span[1], 3)} if span else {}
    if isinstance(result, Caption):
        return times | {"caption": result.text, "confidence": result.confidence and round(result.confidence, 3)}
    cause = str(result) if isinstance(result, UnreadableVideo) else f"{path}: {result}"
    return times | {"caption": None, "confidence": None, "error": cause.encode(errors="backslashreplace").decode()}


def _or_raise(results: Iterable[Any]) -> Iterator[Any]:
    for result in results:
        if isinstance(result, VidcapError):
            raise result
        yield result


def _device(name: str | None) -> torch.device:
    try:
        return torch.empty(0, device=name).device if name else default_device()
    except (RuntimeError, AssertionError) as error:
        raise VidcapError(f"cannot use the device '{name}': {str(error).splitlines()[0]}") from error
