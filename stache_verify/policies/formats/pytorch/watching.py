"""Watching the operators that a torch network runs, to find its logits and whether it mixes the rows of a batch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from stache_verify.kernel.arrays import Array
from stache_verify.policies.answers import as_array

_REDUCTIONS = (
    *("max", "min", "amax", "amin", "aminmax", "mean", "sum", "std", "var"),
    *("norm", "linalg_vector_norm", "logsumexp", "cumsum", "softmax", "_softmax", "log_softmax", "_log_softmax"),
)
_SCALED_BY_BATCH = ("dynamic", "choose_qparams", "moving_avg_obs", "quantized_lstm", "quantized_gru")
_SOFTMAXES = ("_softmax", "_log_softmax", "_safe_softmax", "softmax", "log_softmax")


class _Watch(TorchDispatchMode):
    """Calls `notice` after each operator, with its name, its first operand, its arguments by name, and its result."""

    def __init__(self, notice: Callable[[str, Any, dict[str, Any], Any], None]) -> None:
        super().__init__()
        self.notice = notice

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        named = dict(zip((argument.name for argument in operator._schema.arguments), args, strict=False))
        self.notice(operator.overloadpacket.__name__, args[0] if args else None, named | (kwargs or {}), result)
        return result


def spans_batch(operator: str, arguments: dict[str, Any]) -> bool:
    """Whether one operator may mix the rows of a batch. `arguments` are named as in torch's schema."""
    if any(word in operator for word in _SCALED_BY_BATCH):
        return True
    axes = arguments.get("dim")
    axes = [axes] if isinstance(axes, int) else axes
    return operator in _REDUCTIONS and "other" not in arguments and (not axes or 0 in axes)


def mixes_rows(run: Callable[[], object]) -> bool:
    """Whether any operator that `run` executes may mix the rows of a batch, as a dynamic quantisation does."""
    spans = []

    def notice(operator: str, first: Any, arguments: dict[str, Any], result: Any) -> None:
        # Integers are ignored, since `one_hot` takes their minimum and maximum just to check their range.
        if torch.is_tensor(first) and first.is_floating_point():
            spans.append(spans_batch(operator, arguments))

    with _Watch(notice):
        run()
    return any(spans)


def before_final_softmax(run: Callable[[], Array]) -> Array | None:
    """The input of the softmax whose result `run` returns (of the first, if several are in a row); else None."""
    softmaxes = []

    def notice(operator: str, first: Any, arguments: dict[str, Any], result: Any) -> None:
        if operator in _SOFTMAXES:
            softmaxes.append((as_array(first).copy(), as_array(result).copy()))

    with torch.no_grad(), _Watch(notice):
        final = found = run()
    for operand, result in reversed(softmaxes):
        if np.array_equal(result.ravel(), found.ravel()):
            found = operand.reshape(final.shape)
    return None if found is final else found
