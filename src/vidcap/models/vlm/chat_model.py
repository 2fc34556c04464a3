"""Asking a pretrained vision-language model for captions, through transformers' own interface."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vidcap.core.clip import Caption
from vidcap.errors import VidcapError, require
from vidcap.features.pretrained import from_pretrained, load_pretrained, loading
from vidcap.models.decoder import is_looping
from vidcap.models.vlm.conversation import Conversations, Request
from vidcap.text.markup import without_markup
from vidcap.text.pretrained import end_of_turn
from vidcap.text.sentences import whole_sentences
from vidcap.video.reader import Frames

ADAPTER_CONFIG = "adapter_config.json"
MAX_TOKENS = 1024


class ChatModel:
    """Any image-text-to-text model with a chat template, by hub name or folder, or the folder of peft's adapter."""

    def __init__(self, name: str, device: torch.device) -> None:
        from transformers import AutoModelForImageTextToText, AutoProcessor

        adapter = Path(name, ADAPTER_CONFIG)
        with loading(name):
            self.base = json.loads(adapter.read_bytes())["base_model_name_or_path"] if adapter.is_file() else name
        dtype = "auto" if device.type == "cuda" else torch.float32
        network = load_pretrained(AutoModelForImageTextToText, self.base, dtype=dtype)
        self.processor = from_pretrained(AutoProcessor, self.base)
        with loading(name):
            self.network = (_adapted(network, name) if adapter.is_file() else network).to(device).eval()
            declared = network.generation_config.eos_token_id
            self.ends = [*torch.tensor(declared or []).flatten().tolist(), *end_of_turn(self.processor)]
            self.conversations = Conversations(self.processor)

    @torch.no_grad()
    def ask(self, clips: Sequence[Frames], requests: Sequence[Request], beam_size: int) -> list[Caption | VidcapError]:
        """The clips have equally many frames."""
        pixels = [torch.tensor(frames).permute(0, 3, 1, 2) for frames in clips]
        inputs = self.conversations(pixels, requests).to(self.network.device, self.network.dtype)
        start = inputs["input_ids"].shape[1]
        likeliest: list[Tensor] = []  # each step's log-probability, under greedy search

        def note(_: Tensor, scores: Tensor) -> Tensor:
            likeliest.append(scores.log_softmax(-1).amax(-1))
            return scores

        output = self.network.generate(
            **inputs,
            do_sample=False,
            num_beams=beam_size,
            max_new_tokens=MAX_TOKENS,
            eos_token_id=self.ends,
            pad_token_id=self.ends[-1],
            use_cache=True,
            stopping_criteria=[lambda tokens, *_, **__: is_looping(tokens[:, start:])],
            logits_processor=[note],
            return_dict_in_generate=True,
            output_scores=beam_size > 1,
        )
        answers = []
        for row, tokens in enumerate(output.sequences[:, start:].tolist()):
            length = next((place for place, token in enumerate(tokens) if token in self.ends), len(tokens))
            mean = output.sequences_scores[row] if beam_size > 1 else torch.stack(likeliest)[: length + 1, row].mean()
            answers.append(self._answer(tokens[:length], length < len(tokens), float(mean.exp())))
        return answers

    def _answer(self, tokens: list[int], has_ended: bool, confidence: float) -> Caption | VidcapError:
        try:
            said = " ".join(without_markup(self.processor.decode(tokens, skip_special_tokens=True)).split())
        except VidcapError as error:
            return error
        text = said if has_ended and not is_looping(torch.tensor([tokens])) else whole_sentences(said)
        if not text:
            return VidcapError(f"the model ended no sentence before it stopped or repeated itself: {said[:80]!r}")
        return Caption(text, confidence)


def _adapted(network: Any, folder: str) -> Any:
    from peft import PeftConfig, get_peft_model

    adapted = get_peft_model(network, PeftConfig.from_pretrained(folder))
    report = adapted.load_adapter(folder, adapted.active_adapter, torch_device="cpu")
    misfits = [*report.missing_keys, *report.unexpected_keys]
    require(not misfits, f"{folder}: the adapter does not fit its base model, as at {misfits[:1]}")
    return adapted.merge_and_unload()
