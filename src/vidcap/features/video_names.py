"""Naming clips by what they show. A clip's name keys its features and seeds its augmentations."""

from collections.abc import Sequence

from vidcap.core.clip import Clip
from vidcap.core.files import digest, digest_files
from vidcap.features.migrations import misread_videos
from vidcap.video.reader import UnreadableVideo, frame_files


class VideoNames:
    def __init__(self, clips: Sequence[Clip]) -> None:
        self.current: list[str] = []  # empty for a clip that has no video
        self.former: list[str] = []  # as the first release named them; they differ where it misread the file
        self.problems: dict[int, str] = {}  # by a clip's index

        self._files = digest_files({clip.video: None for clip in clips if clip.video and not clip.video.is_dir()})
        whole = {clip.video for clip in clips if clip.segment is None}
        misread = misread_videos({path: name for path, name in self._files.items() if path in whole})

        for index, clip in enumerate(clips):
            name = self._name(index, clip)
            self.former.append(name)
            self.current.append(f"{name} corrected" if clip.segment is None and clip.video in misread else name)

    def _name(self, index: int, clip: Clip) -> str:
        if clip.video is None:
            self.problems[index] = "no video file"
            return ""

        try:
            name = self._files.get(clip.video) or digest(list(digest_files(frame_files(clip.video)).values()))
        except UnreadableVideo as error:
            self.problems[index] = str(error)
            return ""

        if clip.segment is None:
            return name
        start, end = clip.segment
        return f"{name} from {float(start)} to {float(end)}"
