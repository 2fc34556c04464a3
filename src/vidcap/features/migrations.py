"""Which stored features an earlier vidcap got wrong. Only these are computed again."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from vidcap.core.clip import Clip
from vidcap.core.files import cached
from vidcap.core.progress import map_ahead, progress
from vidcap.features.pretrained import model_json
from vidcap.features.store import REVISION, Store
from vidcap.video.container import UnreadableVideo, first_frame
from vidcap.video.identity import clip_digests
from vidcap.video.pictures import HDR_TRANSFERS, Display

log = logging.getLogger(__name__)


def feature_names(clips: Sequence[Clip]) -> list[str]:
    """What keys each clip's features: its digest, marked if features under the plain digest may be wrong."""
    names = clip_digests(clips)
    whole = [(name, clip.video) for name, clip in zip(names, clips, strict=True) if name and not clip.segment]
    files = {name: video for name, video in whole if video and video.is_file()}

    def inspect(lacking: list[str]) -> Iterable[bool]:
        answers = map_ahead(_was_misread, [files[name] for name in lacking])
        return progress(answers, "Inspecting videos", "file", total=len(lacking))

    misread = dict(zip(files, cached("misread", REVISION, list(files), inspect), strict=True))
    return [f"{name} corrected" if misread.get(name) else name for name in names]


def _was_misread(path: Path) -> bool:
    """Mirrored and HDR videos were."""
    try:
        frame = first_frame(path)
    except UnreadableVideo:
        return False
    return frame.color_trc in HDR_TRANSFERS or Display.of(frame).mirrored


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
