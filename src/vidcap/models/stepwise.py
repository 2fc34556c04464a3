"""Matrix products inside a recurrence, with the matrix's gradient computed once for all steps.

Autograd would build and add a matrix-sized gradient at every step, which costs as much for the last two
captions as for the whole batch.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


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
