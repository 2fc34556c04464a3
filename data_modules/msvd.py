"""MSVD, from "Collecting Highly Parallel Data for Paraphrase Evaluation"."""

from pathlib import Path
from typing import Any

from vidcap.annotations import ids
from vidcap.annotations.records import read_records
from vidcap.core.clip import Clip
from vidcap.core.errors import require
from vidcap.data_modules.base import CaptionDataModule
from vidcap.data_modules.download import download, unpack
from vidcap.data_modules.selection import group_records
from vidcap.video.files import VideoIndex


class MSVD(CaptionDataModule):
    """1,970 clips in the standard split of 1,200, 100 and 670.

    Args:
        captions: A caption file to use in place of those found under `root`.
        url: The folder to download `AllVideoDescriptions.txt` and `YouTubeClips.tar` from.
        md5: Of `YouTubeClips.tar`.
    """

    folder_name = "msvd"

    def __init__(
        self,
        captions: str | None = None,
        url: str = "https://www.cs.utexas.edu/users/ml/clamp/videoDescription",
        md5: str | None = "9bdb20fcf14d59524a6febca9f6a8d89",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.captions, self.url, self.md5 = captions, url.rstrip("/"), md5

    def _caption_files(self) -> list[Path]:
        if self.captions:
            return [Path(self.captions)]
        return self.find("sents_*_lc_nopunc.txt", "AllVideoDescriptions.txt", "video_corpus.csv", "MSR*Corpus.csv")

    def download(self) -> None:
        if not self._caption_files():
            download(f"{self.url}/AllVideoDescriptions.txt", self.download_folder)
        if self.needs_videos and not VideoIndex(*self.folders):
            found = self.find("YouTubeClips.tar")
            archive = found[0] if found else download(f"{self.url}/YouTubeClips.tar", self.download_folder, self.md5)
            unpack(archive, self.download_folder)

    def read_clips(self) -> list[Clip]:
        files, videos = self._caption_files(), VideoIndex(*self.folders)
        records = [r._replace(id=ids.without_suffix(r.id), split=None) for f in files for r in read_records(f)]
        mapping = self.find("youtube_mapping.txt")
        listed = {record.id for record in records if ids.msvd_number(record.id, {}) is None}
        numbers = ids.msvd_numbers(
            mapping[0].parent if mapping else self.root, listed if len(listed) == ids.MSVD_CLIPS else videos.names()
        )
        require(
            numbers or not listed,
            f"{files[0]}: names {len(listed):,} clips, but the standard split follows from all 1,970 names; "
            f"add the rest, or put youtube_mapping.txt in {self.root}",
        )
        names = {number: name for name, number in numbers.items()}
        # The corpus CSV also describes clips that were never distributed, and belong to no split.
        numbered = [(ids.msvd_number(record.id, numbers), record) for record in records]
        clips = group_records((r._replace(id=str(number)) for number, r in numbered if number), files[0])
        for clip in clips:
            number = int(clip.id)
            require(number <= ids.MSVD_CLIPS, f"{files[0]}: MSVD has no clip number {number}")
            clip.id, clip.split, clip.row = (names.get(number, f"vid{number}"), ids.msvd_split(number), number - 1)
            clip.aliases = f"vid{number}", f"video{number - 1}"
            clip.video, clip.source = videos.find(clip.id, *clip.aliases), ids.source_video(clip.id)
        return sorted(clips, key=lambda clip: clip.row or 0)

    def rows(self, clips: list[Clip]) -> int:
        return ids.MSVD_CLIPS
