"""Attention GRU and LSTM decoders.

The previous state attends over the frames, and the context joins the word as the cell's input.
"""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from vidcap.core.batch import Captions
from vidcap.models.decoder import Decoder, Dropout, Memory, State


class StepwiseProduct:
    """Call it at each step with (live captions, V, 1, in), to multiply by `matrix`.

    `matrix` is (in, out), or (B, V, in, out) with one for each caption. `sizes` has the number of live captions
    at each step. Without it, this is a plain product.
    """

    def __init__(self, matrix: Tensor, sizes: list[int] | None = None, views: int = 1) -> None:
        self.matrix, self.inputs = matrix, list[Tensor]()
        self.zeros: tuple[Tensor, ...] = ()
        if sizes and matrix.requires_grad and torch.is_grad_enabled():
            # The steps see a constant matrix and add these zeros, whose gradient is then that of their outputs.
            self.matrix, self.zeros = matrix.detach(), _Collect.apply(matrix, self.inputs, sizes, views)

    def __call__(self, inputs: Tensor) -> Tensor:
        outputs = inputs @ (self.matrix if self.matrix.ndim == 2 else self.matrix[: len(inputs)])
        if self.zeros:
            self.inputs.append(inputs.detach().to(outputs.dtype))
            outputs = outputs + self.zeros[len(self.inputs) - 1].to(outputs.dtype)
        return outputs


class _Collect(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor, inputs: list[Tensor], sizes: list[int], views: int) -> tuple[Tensor, ...]:
        ctx.inputs, ctx.shared = inputs, matrix.ndim == 2
        return tuple(matrix.new_zeros(()).expand(size, views, 1, matrix.shape[-1]) for size in sizes)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.shared:
            inputs, outputs = (torch.cat(list(steps)).flatten(0, 2) for steps in (ctx.inputs, gradients))
        else:  # (B, V, steps, *)
            inputs, outputs = (
                pad_sequence(list(steps))[:, :, :, 0].transpose(1, 2) for steps in (ctx.inputs, gradients)
            )
        return (outputs.to(inputs.dtype).mT @ inputs).mT, None, None, None


Step = Callable[[Tensor, list[Tensor], Tensor | None], list[Tensor]]


class Recurrent(Decoder):
    """
    Args:
        attention: Without it, the context is the mean of the frames.
    """

    gates: ClassVar[int]
    states: ClassVar[int]

    def __init__(self, width: int, dropout: float, attention: bool = True) -> None:
        super().__init__()
        self.initial = nn.Linear(width, self.states * width)
        self.query = nn.Linear(width, width, bias=False) if attention else None
        self.from_word = nn.Linear(width, self.gates * width)
        self.from_context = nn.Linear(width, self.gates * width, bias=False)
        self.from_state = nn.Linear(width, self.gates * width)
        self.dropout = Dropout(dropout)

    def cell(self, inputs: Tensor, recurrent: Tensor, state: list[Tensor]) -> list[Tensor]:
        """The next state, output first, from the two halves of the gates' activations."""
        raise NotImplementedError

    def _begin(self, mean: Tensor) -> list[Tensor]:
        return list(self.initial(mean).tanh().chunk(self.states, -1))

    def _stepper(self, frames: Tensor, sizes: list[int] | None = None) -> Step:
        """One step over (..., N, W) frames. Without attention, they are just their (..., 1, W) mean."""
        product = functools.partial(StepwiseProduct, sizes=sizes, views=frames.shape[1])
        from_context, from_state = product(self.from_context.weight.T), product(self.from_state.weight.T)
        if self.query is not None:
            query, compare, read = product(self.query.weight.T), product(frames.mT), product(frames)

        def step(word: Tensor, state: list[Tensor], bias: Tensor | None) -> list[Tensor]:
            if self.query is None:
                context = frames[: len(word)]
            else:
                scores = compare(query(state[0])) * frames.shape[-1] ** -0.5
                context = read((scores if bias is None else scores + bias).softmax(-1))
            recurrent = from_state(state[0])
            return self.cell(word + from_context(context), recurrent + self.from_state.bias.to(recurrent.dtype), state)

        return step

    def forward(self, words: Tensor, captions: Captions, memory: Memory) -> Tensor:
        frames = memory.by_caption(memory.values, captions)  # (B, V, N, W)
        visible = memory.visible(captions)
        bias = None
        if visible is None:
            mean = frames.mean(2, keepdim=True)
        else:
            share = (visible / visible.sum(-1, keepdim=True))[:, :, None].to(frames.dtype)  # (B, V or 1, 1, N)
            mean = share @ frames
            bias = torch.zeros_like(share).masked_fill(share == 0, -torch.inf)
        step = self._stepper(mean if self.query is None else frames, captions.sizes)
        state = self._begin(mean)  # (B, V, 1, W)
        outputs = []
        for word in self.from_word(words)[:, None, None].split(captions.sizes):
            live = len(word)  # captions are sorted by length, so the finished ones are last
            state = step(word, [part[:live] for part in state], None if bias is None else bias[:live])
            outputs.append(state[0])
        return self.dropout(torch.cat(outputs).squeeze(2))

    def start(self, values: Tensor) -> State:
        mean = values.mean(1, keepdim=True)
        return State([mean if self.query is None else values], self._begin(mean))

    def step(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        own = self._stepper(state.shared[0])(self.from_word(words), state.own, None)
        return self.dropout(own[0]), State(state.shared, own, state.position + 1)


class GRU(Recurrent):
    gates, states = 3, 1

    def cell(self, inputs: Tensor, recurrent: Tensor, state: list[Tensor]) -> list[Tensor]:
        reset_in, keep_in, new_in = inputs.chunk(3, -1)
        reset, keep, new = recurrent.chunk(3, -1)
        new = torch.addcmul(new_in, (reset_in + reset).sigmoid(), new).tanh()
        return [torch.lerp(new, state[0], (keep_in + keep).sigmoid())]


class LSTM(Recurrent):
    gates, states = 4, 2

    def cell(self, inputs: Tensor, recurrent: Tensor, state: list[Tensor]) -> list[Tensor]:
        write, keep, new, show = (inputs + recurrent).chunk(4, -1)
        cell = torch.addcmul(keep.sigmoid() * state[1], write.sigmoid(), new.tanh())
        return [show.sigmoid() * cell.tanh(), cell]
