"""torch's operators that compute: one small function, or one line of the table, for each that we understand.

Each takes its arguments by the names in torch's schema. Those left at their defaults are missing.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from stache_verify.kernel.network.graph import Unreadable
from stache_verify.network.readers import activations, branches, recurrent, reductions, windows
from stache_verify.network.readers.branches import LogSum, is_computed
from stache_verify.network.readers.gates import Exceeds
from stache_verify.network.readers.tensor import Tensor

Arguments = dict[str, Any]
Reader = Callable[[Arguments], Any]


def operand(value: Any) -> Any:
    """An argument as a float32 array, unless it is computed or None. Scalars and integers are rounded, as in torch."""
    if value is None or is_computed(value):
        return value
    if isinstance(value, torch.Tensor) and value.dtype != torch.float32:
        if value.is_complex() or (value.is_floating_point() and value.ndim):
            raise Unreadable(f"it has a constant of {value.dtype}, not float32")
        value = value.float()
    with np.errstate(over="ignore"):
        return value.detach().numpy() if isinstance(value, torch.Tensor) else np.array(value, np.float32)


def _constant(value: Any) -> Any:
    return operand(branches.require_constant(value))


def _addmm(a: Arguments) -> Tensor:
    alpha, beta = (float(operand(a.get(name, 1))) for name in ("alpha", "beta"))
    return branches.scaled_layer(a["mat1"], _constant(a["mat2"]).T, operand(a["self"]), alpha, beta)


def _binary(step: Callable[[Any, Any], Tensor], first: str = "self", second: str = "other") -> Reader:
    def read(a: Arguments) -> Tensor:
        if a.get("rounding_mode"):
            raise Unreadable("it rounds a quotient")
        left, right, alpha = operand(a[first]), operand(a[second]), operand(a.get("alpha", 1))
        if alpha != 1:
            right = right.scale(alpha) if is_computed(right) else np.asarray(right.astype(np.float64) * alpha)
        return step(left, right)

    return read


def _batched_product(a: Arguments) -> Tensor:
    """`bmm`, if the constant factor is the same matrix throughout its batch."""
    factors = [operand(a["self"]), operand(a["mat2"])]
    if any(not is_computed(factor) and (factor != factor[:1]).any() for factor in factors):
        raise Unreadable("it has a batch of different matrices")
    return branches.matmul(*(factor if is_computed(factor) else factor[0] for factor in factors))


def _exceeds(a: Arguments) -> Exceeds:
    if not isinstance(a["other"], int | float):
        raise Unreadable("it has the operator gt")
    return Exceeds(a["self"], float(operand(a["other"])))


def _clamp(a: Arguments) -> Tensor:
    low, high = operand(a.get("min")), operand(a.get("max"))
    if not is_computed(low) and not is_computed(high):
        return a["self"].clip(low, high)
    raised = operand(a["self"]) if low is None else branches.maximum(operand(a["self"]), low)
    return raised if high is None else branches.minimum(raised, high)


def _pow(a: Arguments) -> Tensor:
    if not isinstance(a["exponent"], int | float):
        raise Unreadable("it has a power whose exponent is a tensor")
    return branches.power(a["self"], a["exponent"])


def _per_axis(value: Any, axes: int) -> list[Any]:
    values = list(value) if isinstance(value, list | tuple) else [value]
    return values * axes if len(values) == 1 else values


def _window(a: Arguments, kernel: list[int], stride: Any) -> windows.Window:
    axes, padding = len(kernel), a.get("padding", 0)
    dilations = _per_axis(a.get("dilation", 1), axes)
    before = after = _per_axis(0 if isinstance(padding, str) else padding, axes)
    if padding == "same":
        needed = [dilation * (size - 1) for dilation, size in zip(dilations, kernel, strict=True)]
        before, after = [n // 2 for n in needed], [n - n // 2 for n in needed]
    return windows.Window(kernel, _per_axis(stride, axes), dilations, before, after, bool(a.get("ceil_mode")))


def _batched(tensor: Tensor, axes: int, step: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply `step`, which needs a batch axis. torch also accepts a single image without one."""
    if len(tensor.shape) == axes + 2:
        return step(tensor)
    tensor.axis(0)
    result = step(tensor.picked(tensor.entries[None]))
    return result.picked(result.entries[0])


def _convolution(a: Arguments) -> Tensor:
    if a.get("transposed"):
        raise Unreadable("it has a transposed convolution")
    weight, bias = _constant(a["weight"]), _constant(a.get("bias"))
    window = _window(a, list(weight.shape[2:]), a.get("stride", 1))
    return _batched(a["self"], weight.ndim - 2, lambda x: windows.convolve(x, weight, bias, window, a.get("groups", 1)))


def _pool(a: Arguments, axes: int, *, average: bool) -> Tensor:
    if a.get("divisor_override") is not None:
        raise Unreadable("it has a pooling with a divisor of its own")

    def pooled(tensor: Tensor) -> Tensor:
        padded = None
        if "output_size" in a:
            positions = windows.adaptive(tensor.shape[2:], _per_axis(a["output_size"], axes))
        else:
            window = _window(a, _per_axis(a["kernel_size"], axes), a.get("stride") or a["kernel_size"])
            positions, padded = window.positions(tensor.shape[2:]), window if a.get("count_include_pad", True) else None
        return windows.average_pool(tensor, positions, padded) if average else windows.max_pool(tensor, positions)

    return _batched(a["self"], axes, pooled)


def _pad(a: Arguments) -> Tensor:
    """Read a pad by padding an array of the entries' indices with zeros. `join` gives the padding value index 0."""
    whole, (_, stand_in) = branches.join([operand(a.get("value") or 0), a["self"]])
    return whole.from_stand_in(functional.pad(torch.from_numpy(stand_in), a["pad"], a.get("mode", "constant")).numpy())


def _reduce(reduction: Callable[..., Tensor]) -> Reader:
    def read(a: Arguments) -> Tensor:
        if a.get("dtype") not in (None, torch.float32):
            raise Unreadable("it sums in another type than float32")
        axes = a.get("dim")
        return reduction(a["self"], [axes] if isinstance(axes, int) else axes, bool(a.get("keepdim")))

    return read


def _variance(a: Arguments) -> Tensor:
    correction = a.get("unbiased", True) if a.get("correction") is None else a["correction"]
    return _reduce(partial(reductions.variance, correction=correction))(a)


def _extreme(pairwise: Callable[[Any, Any], Tensor], reduction: Callable[..., Tensor]) -> Reader:
    return lambda a: (_binary(pairwise) if "other" in a else _reduce(reduction))(a)


def _batch_norm(a: Arguments) -> Tensor:
    if a.get("training") or a.get("running_mean") is None:
        raise Unreadable("its BatchNorm takes its statistics from the batch")
    mean, variance, weight, bias = (_constant(a.get(n)) for n in ("running_mean", "running_var", "weight", "bias"))
    return reductions.batch_norm(a["self"], mean, variance, a["eps"], weight, bias)


def _norm(a: Arguments, norm: Callable[..., Tensor], epsilon: float) -> Tensor:
    axes, epsilon = range(-len(a["normalized_shape"]), 0), epsilon if a.get("eps") is None else a["eps"]
    return norm(a["self"], axes, epsilon, operand(a.get("weight")), operand(a.get("bias")))


def _softmax(arguments: Arguments, *, log: bool) -> Tensor:
    if arguments.get("dtype") not in (None, torch.float32):
        raise Unreadable("it takes a softmax in another type than float32")
    return arguments["self"].normalise(arguments["dim"], log=log)


def _log_sum(arguments: Arguments) -> LogSum:
    (axis,) = arguments["dim"]
    if not arguments.get("keepdim"):
        raise Unreadable("it has the operator logsumexp")
    return LogSum(arguments["self"], axis)


def _choose(arguments: Arguments, choice: Callable[..., Tensor]) -> Tensor:
    tensor, axis = arguments["self"], arguments.get("dim")
    if axis is None:
        tensor, axis = tensor.rearrange(np.ravel), -1
    return choice(tensor, axis, keep=bool(arguments.get("keepdim")))


def _cast(arguments: Arguments) -> Tensor:
    tensor, dtype = arguments["self"], arguments["other"].dtype if "other" in arguments else arguments.get("dtype")
    return tensor if dtype is None else tensor.cast(str(dtype).removeprefix("torch."))


def _one_hot(arguments: Arguments) -> Tensor:
    if arguments.get("num_classes", -1) < 1:
        raise Unreadable("the size of its one-hot depends on the observation")
    return arguments["self"].make_one_hot(arguments["num_classes"], "int64")


def _state(a: Arguments) -> list[Any]:
    return [operand(part) for part in (a["hx"] if isinstance(a["hx"], list) else [a["hx"]])]


def _recurrent_cell(a: Arguments, kind: str) -> list[Tensor]:
    cell = recurrent.Cell(kind, *(_constant(a.get(name)) for name in ("w_ih", "w_hh", "b_ih", "b_hh")))
    return cell.step(operand(a["self"]), _state(a))


def _recurrent_layers(a: Arguments, kind: str) -> list[Tensor]:
    if a["bidirectional"] or "batch_sizes" in a:
        raise Unreadable("its recurrent layer is bidirectional, or takes packed sequences")
    weights, each = list(map(_constant, a["params"])), len(a["params"]) // a["num_layers"]
    layers = (weights[start : start + each] for start in range(0, len(weights), each))
    biases = [] if a["has_biases"] else [None, None]
    cells = [recurrent.Cell(kind, *own[:2], *biases, *own[2:]) for own in layers]
    return recurrent.through_layers(cells, operand(a["self"]), _state(a), a["batch_first"])


_POOLS = {
    f"{prefix}{kind}_pool{axes}d{suffix}": partial(_pool, axes=axes, average=kind == "avg")
    for prefix, suffix in (("", ""), ("adaptive_", ""), ("", "_with_indices"))
    for kind in ("max", "avg")
    for axes in (1, 2, 3)
}
_CELLS = {"lstm": "lstm", "gru": "gru", "rnn_tanh": "tanh", "rnn_relu": "relu"}
# Operators whose result is a new tensor, and never a view of an argument.
COMPUTING: dict[str, Reader] = {
    "linear": lambda a: a["self"].linear(_constant(a["weight"]), _constant(a.get("bias"))),
    "addmm": _addmm,
    "mm": _binary(branches.matmul, second="mat2"),
    "matmul": _binary(branches.matmul),
    "bmm": _batched_product,
    **dict.fromkeys(("conv1d", "conv2d", "conv3d", "convolution"), _convolution),
    **_POOLS,
    **{name: partial(_recurrent_layers, kind=kind) for name, kind in _CELLS.items()},
    **{f"{name}_cell": partial(_recurrent_cell, kind=kind) for name, kind in _CELLS.items()},
    "add": _binary(branches.add),
    "sub": _binary(branches.subtract),
    "rsub": _binary(branches.subtract, "other", "self"),
    "mul": _binary(branches.multiply),
    "div": _binary(branches.divide),
    "maximum": _binary(branches.maximum),
    "minimum": _binary(branches.minimum),
    "neg": lambda a: a["self"].negate(),
    "pow": _pow,
    "square": lambda a: branches.power(a["self"], 2),
    "rsqrt": lambda a: branches.power(a["self"], -0.5),
    "sum": _reduce(reductions.total),
    "mean": _reduce(reductions.mean),
    "var": _variance,
    "std": lambda a: branches.power(_variance(a), 0.5),
    "amax": _reduce(reductions.largest),
    "amin": _reduce(reductions.smallest),
    "max": _extreme(branches.maximum, reductions.largest),
    "min": _extreme(branches.minimum, reductions.smallest),
    **dict.fromkeys(("batch_norm", "native_batch_norm_legit_no_training"), _batch_norm),
    **dict.fromkeys(("layer_norm", "native_layer_norm"), partial(_norm, norm=reductions.layer_norm, epsilon=1e-5)),
    "rms_norm": partial(_norm, norm=reductions.rms_norm, epsilon=2.0**-23),
    **activations.TORCH_ACTIVATIONS,
    "prelu": lambda a: activations.prelu(a["self"], _constant(a["weight"])),
    "gt": _exceeds,
    "where": lambda a: activations.where(a["condition"], a["self"], a["other"]),
    **dict.fromkeys(("clamp", "clip", "clamp_min", "clamp_max"), _clamp),
    "clone": lambda a: a["self"],
}
OPERATORS: dict[str, Reader] = {
    **COMPUTING,
    **dict.fromkeys(("pad", "constant_pad_nd"), _pad),
    "softmax": partial(_softmax, log=False),
    "log_softmax": partial(_softmax, log=True),
    "logsumexp": _log_sum,
    "argmax": partial(_choose, choice=Tensor.argmax),
    "argmin": partial(_choose, choice=Tensor.argmin),
    "one_hot": _one_hot,
    **dict.fromkeys(("to", "to_copy", "type_as"), _cast),
    "sym_size": lambda a: a["self"].full_shape[a["dim"]],
    # Dropout in training mode was refused when the program was read.
    **dict.fromkeys(("dropout", "feature_dropout", "alpha_dropout"), lambda a: a["self"]),
    **dict.fromkeys(("alias", "detach", "contiguous"), lambda a: a["self"]),
}
