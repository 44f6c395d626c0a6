"""What goes into a torch network's final softmax, seen while the user's own code runs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from stache_verify.kernel.arrays import Array
from stache_verify.policies.answers import as_array

_SOFTMAXES = {"_softmax", "_log_softmax", "_safe_softmax", "softmax", "log_softmax"}


class _Watch(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[tuple[Array, Array]] = []  # each softmax's operand and result

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        if operator.overloadpacket.__name__ in _SOFTMAXES:
            self.steps.append((as_array(args[0]).copy(), as_array(result).copy()))
        return result


def before_final_softmax(run: Callable[[], Array]) -> Array | None:
    """None unless what `run` returns is the result of a softmax, or of several in a row."""
    with torch.no_grad(), _Watch() as watch:
        final = found = run()
    for operand, result in reversed(watch.steps):
        if np.array_equal(result.ravel(), found.ravel()):
            found = operand.reshape(final.shape)
    return None if found is final else found
