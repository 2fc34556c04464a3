"""Your own videos and captions."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from vidcap.annotations.ids import source_video, without_suffix
from vidcap.annotations.records import read_records
from vidcap.core.clip import Clip
from vidcap.core.errors import require, require_share, some
from vidcap.data_modules.base import CaptionDataModule
from vidcap.data_modules.selection import group_records, hold_out
from vidcap.video.files import VideoIndex


class Folder(CaptionDataModule):
    """The videos under `root`, with a CSV, JSON or JSON Lines file of captions.

    Args:
        captions: The caption file. By default, the file `captions.*` in `root`.
        validation_share: Of the training clips, held out when the file marks none for validation.
    """

    folder_name = "folder"

    def __init__(self, captions: str | None = None, validation_share: float = 0.1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_share(validation_share=validation_share)
        self.captions, self.validation_share = captions, validation_share

    def _caption_file(self) -> Path:
        if self.captions:
            given = Path(self.captions).expanduser()
            return given if given.exists() or not (self.root / given).exists() else self.root / given
        require(self.root.is_dir(), f"{self.root}: no such folder; set data.root to the folder of your videos")
        found = sorted(self.root.glob("captions.*"))
        require(len(found) == 1, f"{self.root}: has {len(found)} files named captions.*; set data.captions")
        return found[0]

    def read_clips(self) -> list[Clip]:
        path, videos = self._caption_file(), VideoIndex(self.root)
        records = read_records(path, self.language)
        # Rows that spell one file differently, as cat and cat.mp4, belong to one clip.
        found = videos.resolve(record.id for record in records)
        files = {record.id: found.get(record.id) for record in records}
        first: dict[Path | str, str] = {}
        ids = {name: first.setdefault(file or without_suffix(name), name) for name, file in files.items()}
        clips = group_records((record._replace(id=ids[record.id]) for record in records), path)
        unsplit = [clip.id for clip in clips if not clip.split]
        require(len(unsplit) in (0, len(clips)), f"{path}: some clips have a split, but not {some(unsplit)}")
        clips = [
            replace(
                clip,
                split=clip.split or "train",
                video=files[clip.id],
                source=source_video(clip.source or without_suffix(clip.id)),
                aliases=(without_suffix(clip.id), Path(without_suffix(clip.id)).name),
            )
            for clip in clips
        ]
        if not any(clip.split == "val" for clip in clips):
            training = [clip for clip in clips if clip.split == "train" and clip.captions]
            hold_out(training, max(2, round(self.validation_share * len(training))), self.split_seed)
        return clips
