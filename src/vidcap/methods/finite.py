"""Noticing a NaN without making every step wait for the device."""

from collections.abc import Mapping

import torch
from torch import Tensor

from vidcap.errors import VidcapError


class FiniteCheck:
    """Remembers which terms were the first to stop being finite. After them, all are."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.bad: Tensor | None = None

    def see(self, terms: Mapping[str, Tensor]) -> None:
        if list(terms) != self.names:
            self.check()
            self.names, self.bad = list(terms), None
        bad = ~torch.stack(list(terms.values())).isfinite()
        self.bad = bad if self.bad is None else torch.where(self.bad.any(), self.bad, bad)

    def check(self) -> None:
        if self.bad is not None and self.bad.any():
            names = [name for name, bad in zip(self.names, self.bad.tolist(), strict=True) if bad]
            culprits = ", ".join(name for name in names if name != "loss") or "loss"
            raise VidcapError(
                f"the loss is NaN or infinite, first in: {culprits}. The last good checkpoint is kept; "
                "lower the learning rate or that term's weight"
            )
