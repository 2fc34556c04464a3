"""Which stored features the first release got wrong. Only these are computed again."""

import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from vidcap.core.ahead import map_ahead
from vidcap.core.files import cache_dir, read_own_json, write_text
from vidcap.core.progress import progress
from vidcap.errors import VidcapError
from vidcap.features.store import REVISION, Store
from vidcap.video.container import UnreadableVideo, first_frame
from vidcap.video.pictures import HDR_TRANSFERS, Display

log = logging.getLogger(__name__)


def misread_videos(digests: Mapping[Path, str]) -> set[Path]:
    """Those that are mirrored or HDR. Each file's first frame is decoded once, and the answer kept by its hash."""
    memo_path = cache_dir() / "digests" / "misread.json"
    memo = read_own_json(memo_path) if memo_path.exists() else {}

    new = [path for path, digest in digests.items() if digest not in memo]
    answers = progress(map_ahead(_was_misread, new), "Inspecting videos", "file", total=len(new))
    learnt = {digests[path]: answer for path, answer in zip(new, answers, strict=True) if answer is not None}
    if learnt:
        memo |= learnt
        with suppress(VidcapError):  # a read-only cache still works
            write_text(memo_path, json.dumps(memo))
    return {path for path, digest in digests.items() if memo.get(digest)}


def _was_misread(path: Path) -> bool | None:
    try:
        frame = first_frame(path)
    except UnreadableVideo:
        return None
    return frame.color_trc in HDR_TRANSFERS or Display.of(frame).mirrored


def sound_store(recipe: dict[str, Any]) -> Store:
    """The recipe's store, or a new one in its place if all that it holds is wrong."""
    store = Store.in_cache(recipe)
    if not _was_misnormalized(store):
        return store

    replacement = Store.in_cache(recipe | {"revision": REVISION})
    if replacement.shape is None:
        log.warning(
            "%s: an earlier vidcap normalised frames that %s takes as they are. The features are computed again; "
            "repeat any run that used them with --fresh",
            store.folder,
            recipe["model"],
        )
    return replacement


def _was_misnormalized(store: Store) -> bool:
    if store.revision > 1 or store.recipe["type"] not in ("image", "video", "scene_graph"):
        return False

    model = store.recipe["model"]
    settings: object = str(Path(model, "preprocessor_config.json"))
    if not Path(model).is_dir():
        from huggingface_hub import try_to_load_from_cache

        with suppress(ValueError):  # not a hub name either
            settings = try_to_load_from_cache(model, "preprocessor_config.json")
    if not isinstance(settings, str) or not Path(settings).exists():
        return False
    return read_own_json(Path(settings)).get("do_normalize") is False
