"""Other data sets and plain folders, as pools of unlabelled clips."""

from vidcap.annotations.ids import source_video, without_suffix
from vidcap.core.clip import Clip
from vidcap.core.errors import require
from vidcap.core.parts import Family, Spec
from vidcap.data_modules.base import CaptionDataModule
from vidcap.data_modules.demo import Demo
from vidcap.data_modules.msrvtt import MSRVTT, MSRVTT1k
from vidcap.data_modules.msvd import MSVD
from vidcap.data_modules.vatex import VATEX
from vidcap.video.files import find_videos


class Videos(CaptionDataModule):
    """Every video under `root`, with no captions."""

    def read_clips(self) -> list[Clip]:
        videos = find_videos(self.root)
        require(videos, f"{self.root}: no videos found for the unlabelled pool")
        names = [without_suffix(video.relative_to(self.root).as_posix()) for video in videos]
        return [
            Clip(name, "unlabelled", video=video, source=source_video(name), row=row)
            for row, (name, video) in enumerate(zip(names, videos, strict=True))
        ]


POOLS: Family[CaptionDataModule] = Family(
    "unlabelled pool",
    CaptionDataModule,
    {"videos": Videos, **{data.folder_name: data for data in (MSVD, MSRVTT, MSRVTT1k, VATEX, Demo)}},
)


def build_pool(spec: Spec, features: dict[str, Spec], frames: int) -> CaptionDataModule:
    """A bare string is a folder. A pool computes the main data set's features unless it names its own."""
    options = {"type": "videos", "root": spec} if isinstance(spec, str) else dict(spec)
    for name, source in features.items():
        require(
            "features" in options or not (isinstance(source, dict) and source.get("type") == "imported"),
            f"the pool {spec} cannot compute the imported features '{name}'; give it `features` of its own",
        )
    return POOLS.build({"features": features, "frames": frames, **options})
