"""Hashes of what a clip shows, which stay the same under another name or in another data set."""

import hashlib

from vidcap.core.files import digest_files
from vidcap.data_modules.batches import Split
from vidcap.features.feature_set import FeatureSet
from vidcap.features.store import keys_of


def content_hashes(split: Split) -> dict[str, list[int]]:
    """By clip: a hash of its first source's plain features and, where it has a video file, one of that.

    Features that were computed on another device differ in their last bits, and imported ones may have no video.
    """
    videos = digest_files(clip.video for clip in split.clips if clip.video and clip.video.is_file())
    hashes = {}
    for features, index in split.members:
        clip = features.clips[index]
        names = [_feature_digest(features, index)]
        if clip.video in videos:
            names.append(f"{videos[clip.video]} {clip.segment or ''}")
        hashes[clip.id] = keys_of(names)[:, 0].tolist()
    return hashes


def _feature_digest(features: FeatureSet, index: int) -> str:
    source = next(iter(features.recipes))
    key = features.keys[source][index, :1]
    if "imported_from" not in features.stores[source].recipe:
        return str(key.item())  # which follows from the video's content, and saves reading a large store
    return hashlib.sha256(features.stores[source].read(key).numpy().tobytes()).hexdigest()
