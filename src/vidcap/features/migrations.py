"""Which stored features an earlier vidcap got wrong. Only these are computed again."""

import logging
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from vidcap.core.clip import Clip
from vidcap.core.files import cached
from vidcap.core.progress import map_ahead, progress
from vidcap.features.pretrained import model_json
from vidcap.features.store import REVISION, Store
from vidcap.video.container import UnreadableVideo, can_seek, first_frame, open_video, packets_of
from vidcap.video.identity import clip_digests, video_digests
from vidcap.video.pictures import HDR_TRANSFERS, Display, may_be_transparent

_MARKS = ("", " corrected", " as played")

log = logging.getLogger(__name__)


def feature_names(clips: Sequence[Clip]) -> list[str]:
    """What keys each clip's features: its digest, marked if features under the plain digest may be wrong."""
    names = clip_digests(clips)
    files = {content: video for video, content in video_digests(clips).items() if video.is_file()}

    def inspect(lacking: list[str]) -> Iterable[int]:
        answers = map_ahead(_last_misreading, [files[content] for content in lacking])
        return progress(answers, "Inspecting videos", "file", total=len(lacking))

    misread = dict(zip(files, cached("misread", list(_MARKS), list(files), inspect), strict=True))
    marked = []
    for name, clip in zip(names, clips, strict=True):
        reader = misread.get(name.partition(" ")[0], 0)
        marked.append(name + _MARKS[0 if reader == 1 and clip.segment else reader])  # the first read no segments
    return marked


def _last_misreading(path: Path) -> int:
    """The latest revision of the video reader that showed this file wrongly, or 0."""
    try:
        frame = first_frame(path)
        with open_video(path) as (container, stream):
            lengths = [packet.duration or 0 for packet in packets_of(container, stream) if packet.size]
            is_held = len(lengths) > 1 and lengths[-1] > 2.5 * statistics.fmean(lengths[:-1])
            is_unusual = len(container.streams.video) > 1 or (stream.sample_aspect_ratio or 1) != 1
            has_jumps = container.start_time is not None and not can_seek(path, path.stat().st_mtime)
    except UnreadableVideo:
        return 0
    if is_held or is_unusual or has_jumps or may_be_transparent(frame):
        return 2
    return int(frame.color_trc in HDR_TRANSFERS or Display.of(frame).mirrored)


def sound_store(recipe: dict[str, Any]) -> Store:
    """The recipe's store, or a new one in its place if all that it holds is wrong."""
    store = Store.in_cache(recipe)
    if is_sound(store):
        return store

    replacement = Store.in_cache(recipe | {"revision": REVISION})
    if replacement.shape is None:
        log.info("%s holds frames that were wrongly normalised, so they are computed again", store.folder)
    return replacement


def is_sound(store: Store) -> bool:
    """Frames were once normalised for models that take them as they are."""
    if store.revision > 1 or store.recipe["type"] not in ("image", "video", "scene_graph"):
        return True
    return model_json(store.recipe["model"], "preprocessor_config.json").get("do_normalize") is not False
