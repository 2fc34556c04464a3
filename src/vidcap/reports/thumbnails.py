"""Images that stand within a page, so that it is one file."""

import base64
import io

from PIL import Image

from vidcap.core.clip import Clip
from vidcap.video.identity import video_digests
from vidcap.video.reader import UnreadableVideo, read_frames


def inline(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def thumbnails(clip: Clip, count: int) -> list[str]:
    """None of a clip whose video has changed or cannot be read, as a run may have come from another machine."""
    if not (clip.video and clip.video.exists()) or clip.content not in (None, video_digests([clip]).get(clip.video)):
        return []
    try:
        frames = read_frames(clip.video, count, clip.segment)
    except UnreadableVideo:
        return []

    images = []
    for frame in frames:
        image = Image.fromarray(frame)
        image.thumbnail((200, 200))
        output = io.BytesIO()
        image.save(output, "jpeg", quality=75)
        images.append(inline("jpeg", output.getvalue()))
    return images
