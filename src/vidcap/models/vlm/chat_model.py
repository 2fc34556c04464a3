"""Asking a pretrained vision-language model for a caption, through transformers' own interface."""

import json
import re
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from vidcap.errors import require
from vidcap.features.backbones.visual_tokens import whole_frames
from vidcap.features.pretrained import from_pretrained, load_pretrained, loading
from vidcap.text.markup import without_markup
from vidcap.text.pretrained import end_of_turn, question
from vidcap.video.reader import Frames

ADAPTER_CONFIG = "adapter_config.json"
MAX_TOKENS = 1024
LOOP_TOKENS = 24  # an answer that says so many again, word for word, has begun to loop

_END_OF_SENTENCE = re.compile(r"""(?<=[^\d\s][.!?])\s+|(?<=[.!?]["')])\s+|(?<=[。！？])""")


class ChatModel:
    """Any image-text-to-text model with a chat template, by hub name or folder, or the folder of peft's adapter."""

    def __init__(self, name: str, device: torch.device) -> None:
        from transformers import AutoModelForImageTextToText, AutoProcessor

        adapter = Path(name, ADAPTER_CONFIG)
        with loading(name):
            base = json.loads(adapter.read_bytes())["base_model_name_or_path"] if adapter.is_file() else name
        dtype = "auto" if device.type == "cuda" else torch.float32
        network = load_pretrained(AutoModelForImageTextToText, base, dtype=dtype)
        self.processor = from_pretrained(AutoProcessor, base)
        with loading(name):
            self.network = (_adapted(network, name) if adapter.is_file() else network).to(device).eval()
            declared = network.generation_config.eos_token_id
            self.ends = [*torch.tensor(declared or []).flatten().tolist(), *end_of_turn(self.processor)]

    @torch.no_grad()
    def ask(self, frames: Frames, prompt: str, beam_size: int) -> str:
        """The frames are shown as so many images, so that the processor neither samples nor tiles them."""
        asked = question(prompt, len(frames))
        at_once = {"enable_thinking": False} if "enable_thinking" in str(self.processor.chat_template) else {}
        chat = self.processor.apply_chat_template(asked, add_generation_prompt=True, **at_once)
        begins = self.processor.tokenizer.bos_token
        inputs = self.processor(
            text=[chat],
            images=[[Image.fromarray(frame) for frame in frames]],
            add_special_tokens=not (begins and chat.startswith(begins)),
            return_tensors="pt",
            **whole_frames(self.processor.image_processor),
        ).to(self.network.device, self.network.dtype)
        start = inputs["input_ids"].shape[1]
        output = self.network.generate(
            **inputs,
            do_sample=False,
            num_beams=beam_size,
            max_new_tokens=MAX_TOKENS,
            eos_token_id=self.ends,
            use_cache=True,
            stopping_criteria=[lambda tokens, *_, **__: is_looping(tokens[:, start:])],
        )[0, start:]
        answer = " ".join(without_markup(self.processor.decode(output, skip_special_tokens=True)).split())
        return answer if output[-1].item() in self.ends else whole_sentences(answer)


def _adapted(network: Any, folder: str) -> Any:
    from peft import PeftConfig, get_peft_model

    adapted = get_peft_model(network, PeftConfig.from_pretrained(folder))
    report = adapted.load_adapter(folder, adapted.active_adapter, torch_device="cpu")
    misfits = [*report.missing_keys, *report.unexpected_keys]
    require(not misfits, f"{folder}: the adapter does not fit its base model, as at {misfits[:1]}")
    return adapted.merge_and_unload()


def is_looping(tokens: Tensor) -> Tensor:
    """For each row of (rows, length), whether its last tokens stand earlier in it too."""
    if tokens.shape[1] <= LOOP_TOKENS:
        return tokens.new_zeros(len(tokens), dtype=torch.bool)
    windows = tokens.unfold(1, LOOP_TOKENS, 1)
    return (windows[:, :-1] == windows[:, -1:]).all(-1).any(-1)


def whole_sentences(answer: str) -> str:
    """Of an answer that was cut off, the sentences that it ended, each once."""
    *ended, _ = _END_OF_SENTENCE.split(answer + " ")
    require(ended, f"the model ended no sentence before it repeated itself or ran out of tokens: {answer[:80]!r}")
    return " ".join(dict.fromkeys(sentence.strip() for sentence in ended))
