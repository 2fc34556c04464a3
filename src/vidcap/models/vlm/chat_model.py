"""Asking a pretrained vision-language model for a caption, through transformers' own interface."""

import torch
from PIL import Image

from vidcap.features.backbones.visual_tokens import whole_frames
from vidcap.features.pretrained import from_pretrained, load_pretrained, loading
from vidcap.text.pretrained import question
from vidcap.video.reader import Frames

MAX_TOKENS = 200


class ChatModel:
    """Any image-text-to-text model with a chat template, by hub name or folder."""

    def __init__(self, name: str, device: torch.device) -> None:
        from transformers import AutoModelForImageTextToText, AutoProcessor

        dtype = "auto" if device.type == "cuda" else torch.float32
        self.network = load_pretrained(AutoModelForImageTextToText, name, dtype=dtype).to(device).eval()
        self.processor = from_pretrained(AutoProcessor, name)
        with loading(name):
            self.processor.apply_chat_template(question("", 1))  # fails for a model that has none

    @torch.no_grad()
    def ask(self, frames: Frames, prompt: str, beam_size: int) -> str:
        """The frames are shown as so many images, so that the processor neither samples nor tiles them."""
        chat = self.processor.apply_chat_template(question(prompt, len(frames)), add_generation_prompt=True)
        begins = self.processor.tokenizer.bos_token
        inputs = self.processor(
            text=[chat],
            images=[[Image.fromarray(frame) for frame in frames]],
            add_special_tokens=not (begins and chat.startswith(begins)),
            return_tensors="pt",
            **whole_frames(self.processor.image_processor),
        ).to(self.network.device, self.network.dtype)
        output = self.network.generate(**inputs, do_sample=False, num_beams=beam_size, max_new_tokens=MAX_TOKENS)
        answer = self.processor.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        return " ".join(answer.split())
