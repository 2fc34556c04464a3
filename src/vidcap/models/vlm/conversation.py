"""Clips and what is asked about them, as a vision-language model's own processor lays them out."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import jinja2
import torch
from torch import Tensor

from vidcap.core.batch import MAX_PROMPT_BYTES, Clips
from vidcap.errors import require
from vidcap.features.backbones.visual_tokens import whole_frames
from vidcap.text.pretrained import chat_text, question

REQUEST_CHANNELS = MAX_PROMPT_BYTES + 32


class Request(NamedTuple):
    prompt: str  # empty for the model's own
    seconds: float  # the clip's length; 0 if it has none, as a folder of images


def with_requests(frames: Tensor, clips: Clips) -> Tensor:
    """Methods mix, select and copy (C, V, N, D) frames freely, so each takes its clip's request along, as bytes."""
    count = len(frames)
    pairs = zip(clips.seconds or [0.0] * count, clips.prompts or [""] * count, strict=True)
    texts = [f"{seconds} {prompt}".encode().ljust(REQUEST_CHANNELS) for seconds, prompt in pairs]
    require(max(map(len, texts)) == REQUEST_CHANNELS, f"a prompt is past the limit of {MAX_PROMPT_BYTES:,} bytes")
    channels = torch.tensor([list(text) for text in texts]).to(frames)
    return torch.cat([frames, channels[:, None, None].expand(*frames.shape[:3], -1)], -1)


def split_requests(values: Tensor, prompt: str) -> tuple[Tensor, list[Request]]:
    """The frames and the requests of (R, N, D) such values. `prompt` is for those that have none."""
    requests = []
    for channels in values[:, 0, -REQUEST_CHANNELS:].detach().byte().tolist():
        seconds, _, own = bytes(channels).decode().rstrip().partition(" ")
        requests.append(Request(own or prompt, float(seconds)))
    return values[..., :-REQUEST_CHANNELS], requests


class Conversations:
    """Frames are shown as a video, with their times, where the model has a template for that; otherwise as images."""

    def __init__(self, processor: Any) -> None:
        self.processor = processor
        self.takes_video = False
        if getattr(processor, "video_processor", None) is not None:
            with suppress(jinja2.TemplateError):  # with which a template may refuse video
                mark = getattr(processor, "video_token", "")
                self.takes_video = bool(mark) and mark in chat_text(processor, question("?", 1, "video"))

    def __call__(self, clips: Sequence[Tensor], requests: Sequence[Request]) -> Any:
        """A batch, padded on the left, of clips of (N, 3, height, width) bytes. None is sampled or tiled."""
        processor, count = self.processor, len(clips[0])
        always_tiles = hasattr(processor.image_processor, "image_grid_pinpoints")  # a lone image, as LLaVA does
        if self.takes_video and (count > 1 or always_tiles):
            chats = [chat_text(processor, question(request.prompt, 1, "video")) for request in requests]
            timings = [_timing(count, request.seconds or count) for request in requests]
            pictures = {"videos": list(clips), "video_metadata": timings, "do_sample_frames": False}
        else:
            chats = [chat_text(processor, question(request.prompt, count)) for request in requests]
            pictures = {"images": [list(frames) for frames in clips], **whole_frames(processor.image_processor)}
        begins = processor.tokenizer.bos_token
        adds_begin = not (begins and chats[0].startswith(begins))
        options = {"add_special_tokens": adds_begin, "padding": True, "padding_side": "left", "return_tensors": "pt"}
        return processor(text=chats, **pictures, **options)


def _timing(count: int, seconds: float) -> Any:
    """Frames at the middles of `count` equal parts are the odd ones of twice as many."""
    from transformers.video_utils import VideoMetadata

    middles = list(range(1, 2 * count, 2))
    return VideoMetadata(total_num_frames=2 * count, fps=2 * count / seconds, duration=seconds, frames_indices=middles)
