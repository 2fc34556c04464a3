"""A decoder that is a pretrained vision-language model with a LoRA adapter."""

import copy
import re
import warnings
from collections.abc import Iterable
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from vidcap.core.batch import Captions, Request
from vidcap.errors import VidcapError, require, require_at_least, unknown
from vidcap.models.decoder import Decoder, Memory, State, in_mode
from vidcap.models.vlm.base_model import BaseModel
from vidcap.models.vlm.from_pixels import FromPixels
from vidcap.models.vlm.from_tokens import FromTokens

PROMPT = "Describe this video in one short sentence."
TARGETS = ("q_proj", "v_proj", "o_proj", "down_proj")
TOKENS_AT_ONCE = 4096

_CONNECTOR = re.compile(r".*\.(connector|\w*projector|merger|\w*merger_list\.\d+)")


class LoRA(Decoder):
    """An adapter on the vision-language model that `data.features` names.

    Args:
        rank: The rank of the adapter's matrices.
        alpha: The adapter's output is scaled by alpha / rank.
        targets: The language model's layers to adapt. By default q_proj, v_proj, o_proj and down_proj.
        prompt: What the model is asked after the frames, where a row has no prompt. The default follows the captions.
        dtype: The frozen weights' type. `auto` is bfloat16 where that is faster. The adapter is always in float32.
        gradient_checkpointing: Save memory by computing each layer again in the backward pass.
        connector: Also train the layers between the vision tower and the language model.
        vision: Also adapt the vision tower's linear layers.
        quantization: Options of transformers' `BitsAndBytesConfig`, such as `{load_in_4bit: true}`.
    """

    def __init__(
        self,
        width: int,
        dropout: float,
        rank: int = 16,
        alpha: float = 32.0,
        targets: list[str] | None = None,
        prompt: str = PROMPT,
        dtype: Literal["float32", "bfloat16", "auto"] = "float32",
        gradient_checkpointing: bool = False,
        connector: bool = False,
        vision: bool = False,
        quantization: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        require_at_least(1, rank=rank)
        require_at_least(0, alpha=alpha)
        require(not (connector and quantization), "a quantised connector cannot be trained; set connector=false")
        self.targets = targets or list(TARGETS)
        self.adapter: dict[str, Any] = {"r": rank, "lora_alpha": alpha, "lora_dropout": dropout}
        self.prompt, self.dtype, self.gradient_checkpointing = prompt, dtype, gradient_checkpointing
        self.connector, self.vision, self.quantization = connector, vision, quantization

    def attach(self, base: BaseModel, prompt_of_data: str | None) -> None:
        """Add the adapter to a copy of the base model. The copy shares the base model's weights."""
        from peft import inject_adapter_in_model

        self.prompt = prompt_of_data if prompt_of_data and self.prompt == PROMPT else self.prompt
        self.adapter |= self._layers(base)
        self.prefix = f"{base.path}." if base.reads_tokens else ""  # of our layers' names in the whole model
        part = base.language_model if base.reads_tokens else base.whole
        self.language_model: Any = copy.deepcopy(part, {id(weight): weight for weight in part.parameters()})
        try:
            inject_adapter_in_model(self.config(self.prefix), self.language_model)
        except ValueError as error:
            raise VidcapError(f"targets of decoder lora: {error}") from error
        for weight in self.language_model.parameters():
            if weight.requires_grad:
                weight.data = weight.data.float()

        if self.gradient_checkpointing:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):  # transformers 5.0 has no other name
                self.language_model.gradient_checkpointing_enable({"use_reentrant": False})
        self.language_model.train()
        self.runner = (FromTokens if base.reads_tokens else FromPixels)(self.language_model, base)
        self.prompt_length = self.runner.length(self.prompt)

    def config(self, within: str = "", **options: Any) -> Any:
        """Return peft's `LoraConfig`, for the whole model or for the part whose layers start with `within`."""
        from peft import LoraConfig

        names = (re.escape(name.removeprefix(within)) for name in self.adapter["target_modules"])
        options = self.adapter | options | {"target_modules": "|".join(names)}
        return LoraConfig(**options)

    def _layers(self, base: BaseModel) -> dict[str, Any]:
        """Return the layers to adapt by their full names, as the vision tower's layers have the same last names."""
        modules = dict(base.whole.named_modules())
        language = [name for name in modules if name.startswith(f"{base.path}.")]
        adapted = []
        for target in self.targets:
            if not (found := [name for name in language if name.endswith(f".{target}")]):
                raise unknown("layer among the targets of lora:", target, {name.split(".")[-1] for name in language})
            adapted += found

        others = [name for name in modules if "." in name and not name.startswith(base.path)]
        connectors = list(filter(_CONNECTOR.fullmatch, others))
        require(connectors or not self.connector, "the model has no layer that is called a connector or a projector")
        for name in others if self.vision else ():
            if isinstance(modules[name], nn.Linear) and not name.startswith(tuple(connectors)):
                adapted.append(name)
        return {"target_modules": adapted, "modules_to_save": connectors if self.connector else None}

    def forward(self, words: Tensor, captions: Captions, memory: Memory) -> Tensor:
        """Return the states under teacher forcing. A large batch is run in parts, to save memory."""
        parts = self._parts(captions, memory.values.shape[1])
        if len(parts) == 1:
            return self._states(words, captions, memory, parts[0], self.training)
        given = words, captions, memory
        states = [checkpoint(self._states, *given, part, self.training, use_reentrant=False) for part in parts]
        return torch.cat(states)[torch.cat(parts).argsort()]

    def _parts(self, captions: Captions, views: int) -> list[Tensor]:
        """Return the indices of each part's tokens. A caption stays whole, and a clip's captions stay together."""
        clips, lengths = captions.clip.tolist(), captions.row.bincount().tolist()
        part_of, part, used, before = [0] * len(clips), 0, 0, None
        for row in sorted(range(len(clips)), key=clips.__getitem__):
            shares_prompt = self.runner.shares_prompts and clips[row] == before
            cost = views * (lengths[row] + self.prompt_length * (not shares_prompt))
            if used and used + cost > TOKENS_AT_ONCE:
                part, used, cost = part + 1, 0, views * (lengths[row] + self.prompt_length)
            part_of[row], used, before = part, used + cost, clips[row]
        of_token = captions.row.new_tensor(part_of)[captions.row]
        return [(of_token == number).nonzero()[:, 0] for number in range(part + 1)]

    def _states(self, words: Tensor, captions: Captions, memory: Memory, tokens: Tensor, dropout: bool) -> Tensor:
        """Return the (tokens, V, W) states of these tokens. Each view of a clip is a prompt of its own."""
        views = memory.values.shape[1]
        rows = captions.row[tokens]
        clips, clip = captions.clip[rows].unique(return_inverse=True)
        frames = memory.values[clips].flatten(0, 1)
        requests = self._with_prompts(memory.requests[index] for index in clips.tolist() for _ in range(views))
        dropped = None if memory.dropped is None else memory.dropped[clips].flatten(0, 1)
        prompt = (clip[:, None] * views + torch.arange(views, device=clip.device)).flatten()
        each = (values.repeat_interleave(views, 0) for values in (words[tokens], rows, captions.position[tokens]))

        with in_mode(self, dropout):  # the mode may have changed when the backward pass repeats this call
            return self.runner.teach(frames, requests, dropped, prompt, *each).unflatten(0, (-1, views))

    def _with_prompts(self, requests: Iterable[Request]) -> list[Request]:
        """Give this decoder's prompt to the clips that have none of their own."""
        return [Request(request.prompt or self.prompt, request.seconds) for request in requests]

    def start(self, values: Tensor, requests: Iterable[Request] = ()) -> State:
        return self.runner.start(values, self._with_prompts(requests))

    def step(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        return self.runner.step(words, state)
