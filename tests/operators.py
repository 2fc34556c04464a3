"""Counting what a GPU would be asked to do, on any device: a proxy for kernel launches and for waits."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

# The host needs a value from each of these, or the size of its result.
WAITING = ("_local_scalar_dense", "nonzero", "_unique2", "bincount", "masked_select", "equal")


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.launches = self.waits = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        by_mask = name == "index" and any(each is not None and each.dtype == torch.bool for each in args[1])
        self.launches += not operator.is_view
        self.waits += name in WAITING or by_mask
        return operator(*args, **kwargs or {})
