"""Whether torch operators let the rows of a batch affect each other, as a dynamic quantisation's shared scale does."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_REDUCTIONS = (
    *("max", "min", "amax", "amin", "aminmax", "mean", "sum", "std", "var"),
    *("norm", "linalg_vector_norm", "logsumexp", "cumsum", "softmax", "_softmax", "log_softmax", "_log_softmax"),
)
_SCALED_BY_BATCH = ("dynamic", "choose_qparams", "moving_avg_obs", "quantized_lstm", "quantized_gru")


def spans_batch(operator: str, arguments: dict[str, Any]) -> bool:
    """Whether one operator may mix the rows of a batch. `arguments` are named as in torch's schema."""
    if any(word in operator for word in _SCALED_BY_BATCH):
        return True
    axes = arguments.get("dim")
    axes = [axes] if isinstance(axes, int) else axes
    return operator in _REDUCTIONS and "other" not in arguments and (not axes or 0 in axes)


class _Watch(TorchDispatchMode):
    spans = False

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        named = dict(zip((argument.name for argument in operator._schema.arguments), args, strict=False))
        # Integers are ignored, since `one_hot` takes their minimum and maximum just to check their range.
        if args and torch.is_tensor(args[0]) and args[0].is_floating_point():
            self.spans |= spans_batch(operator.overloadpacket.__name__, named | (kwargs or {}))
        return operator(*args, **(kwargs or {}))


def mixes_rows(run: Callable[[], object]) -> bool:
    """Whether any operator that `run` executes may mix the rows of a batch."""
    with _Watch() as watch:
        run()
    return watch.spans
