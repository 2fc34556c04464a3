"""SigLIP's text encoder on about a quarter of its 64 positions.

SigLIP attends to its padding and is read at the last position, so padding cannot simply be cut. But most padded
positions hold nearly the same keys and values whatever the word. So those are taken from a probe of a few words, and
only the text, the last position and the padding that matters most are computed.

Shapes: B prompts, H heads, T positions, d channels a head.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

PROBE = (
    *("dog", "car", "woman", "food", "game", "music", "water", "street"),
    *("ball", "talking", "red", "news", "tree", "phone", "running", "baby"),
)
COMPUTED_PADDING = 8  # positions

Visit = Callable[[int, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


class ShortPadding:
    def __init__(self, text_model: Any, probe: Tensor) -> None:
        """`probe` is the (B, T) tokens of prompts like those to come, fully padded."""
        self.text_model = text_model
        self.positions = torch.arange(probe.shape[1], device=probe.device)
        self.usual: list[tuple[Tensor, Tensor]] = []  # by layer: the probe's mean (H, T, d) keys and values
        self.importance = torch.zeros(probe.shape[1], device=probe.device)
        self._encode(probe, self.positions, self._study)

    def __call__(self, tokens: Tensor, length: int) -> Tensor:
        """The (B, D) embeddings of (B, T) tokens, of which all after the first `length` are padding."""
        priority = self.importance.clone()
        priority[:length] = priority[-1] = torch.inf
        order = priority.argsort(descending=True, stable=True)
        computed, frozen = order.tensor_split([length + 1 + COMPUTED_PADDING])
        computed = computed.sort().values

        def add_frozen(layer: int, _: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
            usual_keys, usual_values = (each[:, frozen].expand(len(keys), -1, -1, -1) for each in self.usual[layer])
            return torch.cat([keys, usual_keys], 2), torch.cat([values, usual_values], 2)

        return self._encode(tokens[:, computed], computed, add_frozen)

    def _study(self, layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """A position matters if the last one attends to it, and its values differ between words."""
        self.usual.append((keys.mean(0), values.mean(0)))
        attention = (queries[:, :, -1:] @ keys.mT * keys.shape[-1] ** -0.5).softmax(-1).mean((0, 2))  # (H, T)
        self.importance += (attention * values.std(0).norm(dim=-1)).sum(0)
        return keys, values

    def _encode(self, tokens: Tensor, positions: Tensor, visit: Visit) -> Tensor:
        """The encoder's own computation, in which `visit` says what each layer attends to."""
        model = self.text_model
        hidden = model.embeddings(input_ids=tokens, position_ids=positions[None])
        for index, layer in enumerate(model.encoder.layers):
            attention, normed = layer.self_attn, layer.layer_norm1(hidden)
            queries, keys, values = (
                project(normed).unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)  # (B, H, T, d)
                for project in (attention.q_proj, attention.k_proj, attention.v_proj)
            )
            seen = F.scaled_dot_product_attention(queries, *visit(index, queries, keys, values))
            hidden = hidden + attention.out_proj(seen.transpose(1, 2).flatten(2))
            hidden = hidden + layer.mlp(layer.layer_norm2(hidden))
        return model.head(model.final_layer_norm(hidden[:, -1]))
