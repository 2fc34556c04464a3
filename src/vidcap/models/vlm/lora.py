"""A decoder that is a pretrained language model with a LoRA adapter. L is the length of its prompt."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch
from torch import Tensor

from vidcap.core.batch import Captions
from vidcap.errors import VidcapError, require_at_least, unknown
from vidcap.models.decoder import Decoder, Memory, State
from vidcap.models.vlm import shared_prefix
from vidcap.models.vlm.base_model import BaseModel

PROMPT = "Describe this video in one short sentence."
TARGETS = ("q_proj", "v_proj", "o_proj", "down_proj")


@dataclass
class PromptedState(State):
    """`shared` holds only each row's clip. The prompts' keys and values stay whole, however the rows are selected."""

    cache: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)


class LoRA(Decoder):
    """An adapter on the vision-language model that `data.features` names as its source of type `visual_tokens`.

    Args:
        rank: Of the adapter's matrices.
        alpha: They are scaled by alpha / rank.
        targets: The language model's layers to adapt. By default q_proj, v_proj, o_proj and down_proj.
        prompt: What the model is asked, after the frames.
        dtype: Of the frozen weights. `auto` is bfloat16 on devices where that is faster. The adapter is in float32.
        gradient_checkpointing: Save memory by computing each layer again in the backward pass.
    """

    tokens: Tensor
    frame_places: Tensor
    positions: Tensor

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
    ) -> None:
        super().__init__()
        require_at_least(1, rank=rank)
        require_at_least(0, alpha=alpha)
        self.targets = targets or list(TARGETS)
        self.adapter: dict[str, Any] = {"r": rank, "lora_alpha": alpha, "lora_dropout": dropout}
        self.prompt, self.dtype, self.gradient_checkpointing = prompt, dtype, gradient_checkpointing

    def attach(self, base: BaseModel, frames: int, size: int) -> None:
        """Take a copy of the language model that shares its weights, and add the adapter to that."""
        from peft import LoraConfig, inject_adapter_in_model
        from transformers import AttentionInterface

        shared = {id(weight): weight for weight in base.language_model.parameters()}
        self.language_model: Any = copy.deepcopy(base.language_model, shared)
        layers = [name for name, _ in self.language_model.named_modules()]
        for target in self.targets:
            if not any(f".{name}".endswith(f".{target}") for name in layers):
                raise unknown("layer among the targets of lora:", target, {name.rpartition(".")[2] for name in layers})
        try:
            inject_adapter_in_model(LoraConfig(target_modules=self.targets, **self.adapter), self.language_model)
        except ValueError as error:
            raise VidcapError(f"targets of decoder lora: {error}") from error
        for weight in self.language_model.parameters():
            if weight.requires_grad:
                weight.data = weight.data.float()

        AttentionInterface.register(shared_prefix.NAME, shared_prefix.attend)
        self.language_model.set_attn_implementation(shared_prefix.NAME)
        if self.gradient_checkpointing:
            self.language_model.gradient_checkpointing_enable({"use_reentrant": False})
        self.language_model.train()
        for name, values in vars(base.prompt(self.prompt, frames, size)).items():
            self.register_buffer(name, values, persistent=False)

    def forward(self, words: Tensor, captions: Captions, memory: Memory) -> Tensor:
        """Each view of a clip is one prompt, which all of the clip's captions follow."""
        views = memory.values.shape[1]
        dropped = None if memory.dropped is None else memory.dropped.flatten(0, 1)
        prompts, visible = self._prompts(memory.values.flatten(0, 1), dropped)

        # Every token once for each view: (P * V,)
        clip = captions.clip[captions.row]
        prompt = (clip[:, None] * views + torch.arange(views, device=clip.device)).flatten()
        caption, position = captions.row.repeat_interleave(views), captions.position.repeat_interleave(views)
        layout = shared_prefix.TeacherForcing(visible, prompt, caption, position)

        inputs = torch.cat([prompts.flatten(0, 1), words.repeat_interleave(views, 0)])
        positions = torch.cat([self.positions[..., :-1].tile(len(prompts)), self.positions[..., -1:] + position], -1)
        return self._run(inputs, positions, layout)[visible.numel() :].unflatten(0, (-1, views))

    def start(self, values: Tensor) -> State:
        prompts, visible = self._prompts(values, None)
        layout = shared_prefix.Prompts(visible)
        self._run(prompts.flatten(0, 1), self.positions[..., :-1].tile(len(prompts)), layout)
        return PromptedState([torch.arange(len(values), device=values.device)], cache=layout.cache)

    def step(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        assert isinstance(state, PromptedState)
        rows = words.shape[:2]  # (C, k)
        prompt = state.shared[0].repeat_interleave(rows[1])
        layout = shared_prefix.Step(state.cache, prompt, [past.flatten(0, 1) for past in state.own])
        positions = (self.positions[..., -1:] + state.position).tile(len(prompt))
        output = self._run(words.flatten(0, 1), positions, layout)
        own = [past.unflatten(0, rows) for past in layout.extended]
        return output.unflatten(0, rows), replace(state, own=own, position=state.position + 1)

    def _prompts(self, frames: Tensor, dropped: Tensor | None) -> tuple[Tensor, Tensor]:
        """From (R, N, tokens a frame * W): the (R, L, W) embedded prompts, and which of their tokens may be seen."""
        text = self.language_model.get_input_embeddings()(self.tokens)
        frame_tokens = frames.reshape(len(frames), len(self.frame_places), text.shape[-1]).to(text.dtype)
        prompts = text.expand(len(frames), -1, -1).index_copy(1, self.frame_places, frame_tokens)
        visible = torch.ones(prompts.shape[:2], dtype=torch.bool, device=prompts.device)
        if dropped is not None:
            visible[:, self.frame_places] = ~dropped.repeat_interleave(len(self.frame_places) // frames.shape[1], 1)
        return prompts, visible

    def _run(self, inputs: Tensor, positions: Tensor, layout: object) -> Tensor:
        """(T, W) to (T, W)"""
        options = {"position_ids": positions.unsqueeze(-2), "use_cache": False, "layout": layout}
        return self.language_model(inputs_embeds=inputs[None], **options).last_hidden_state[0]
