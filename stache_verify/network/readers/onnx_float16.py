"""Reading ONNX steps in float16: each is read as its float32 operator, with a rounding (`Half`) on each operand.

A runtime may round a float16 value for one operator that reads it and not for another. So a `Tensor` of type float16
holds the value before its rounding, and each operator that reads it gets a rounding of its own.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from stache_verify.kernel.network.graph import Unreadable
from stache_verify.kernel.network.operations import Abs, Clip, Half, Offset, Stray
from stache_verify.network.readers.branches import LogSum
from stache_verify.network.readers.onnx_operators import OnnxCall
from stache_verify.network.readers.softmax import with_float16_ties
from stache_verify.network.readers.tensor import Tensor

SUMS = ("Gemm", "MatMul", "Conv")
# Rounding before any of these gives the same as rounding after it. So does rounding before a rearrangement.
_COMMUTING = ("Identity", "Dropout", "Relu", "Clip", "Max", "Min", "MaxPool", "Neg", "Abs", "Shape")
# For these f, |z * f'(z)| stays below this number, so rounding z moves f(z) by at most that times `_HALF_UNIT`. This is
# tighter than a `Half` on z, which would multiply the rounding error of the largest z by the steepest slope, at 0.
_SATURATING = {"Tanh": 0.45, "Sigmoid": 0.225}
# When the runtime runs one of these operators directly on float16, it rounds only once, at the end.
_ROUNDING_ONCE = (
    *("Cast", "Add", "Sub", "Mul", "Div", "ArgMax", "ArgMin", "Celu", "LayerNormalization", "RMSNormalization"),
    *("SimplifiedLayerNormalization", "SkipLayerNormalization"),
)
_FLOAT32_STEPS = (
    "The network's float16 values may each be rounded or not. Within an operator, it computes and sums in IEEE "
    "float32, as onnxruntime does on this processor. Hardware that sums in float16 errs more."
)
_FLOAT16_SUMS = (
    "The network's float16 values may each be rounded or not. Its layers may sum in float16 or float32, in any order. "
    "Within any other operator, it computes in IEEE float32."
)
_HALF_UNIT = 2.0**-11
_SMALLEST_NORMAL = 2.0**-14


def is_half(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray) and value.dtype == "float16"


def has_known_kernel(operator: str) -> bool:
    """Whether the bounds hold if the runtime runs this operator on float16 itself, not on copies in float32."""
    return operator in (*_COMMUTING, *_ROUNDING_ONCE)


def cast(tensor: Tensor, dtype: str, half_sums: bool) -> Tensor:
    """A cast from float16 or to it."""
    if tensor.dtype == dtype:
        return tensor
    return _as_half(tensor.cast("float32")) if dtype == "float16" else rounded(tensor, half_sums).cast(dtype)


def rounded(tensor: Tensor, half_sums: bool) -> Tensor:
    """A float16 tensor as one operator reads it: possibly rounded, and held in float32."""
    tensor.source.arithmetic[_FLOAT16_SUMS if half_sums else _FLOAT32_STEPS] = None
    tensor = replace(tensor, dtype="float32")
    if tensor.softmax:
        return tensor
    # If the runtime skips this rounding, it may fuse a later addition into the sum that made the tensor.
    return replace(tensor.activate(Half()), terms=tensor.terms, merged=0 if tensor.terms else None)


def as_output(tensor: Tensor, half_sums: bool) -> Tensor:
    """The graph's output as its caller gets it.

    A final clip is applied again after the rounding if its limits are float16 numbers, which rounding cannot cross.
    """
    tensor = rounded(tensor, half_sums) if is_half(tensor) else tensor
    node = tensor.nodes[0]
    if tensor.softmax or tensor.chosen or not tensor.is_node or not isinstance(node.operation, Half):
        return tensor
    clip = node.operands[0].operation
    return (
        tensor.activate(clip) if isinstance(clip, Clip) and all(map(_fits_float16, (clip.least, clip.most))) else tensor
    )


def in_float16(
    operator: str, call: OnnxCall, apply: Callable[[OnnxCall], list[Any]], rearranges: bool, half_sums: bool
) -> list[Any]:
    """Read an operator with float16 operands. `half_sums` is whether the runtime's layers may sum in float16."""
    if operator == "ReduceLogSumExp":  # it shifts all scores alike; the Sub after it reads it as a log-softmax
        return apply(call)
    exact = rearranges or operator in (*_COMMUTING, *_SATURATING)
    widened = {id(v): _widened(v, exact, half_sums) for v in call.inputs if is_half(v)}
    inputs = [
        replace(v, of=widened.get(id(v.of), v.of)) if isinstance(v, LogSum) else widened.get(id(v), v)
        for v in call.inputs
    ]
    results = apply(call := replace(call, inputs=inputs))
    if operator in _SATURATING:
        results = [results[0].activate(Offset(np.full(results[0].width, _SATURATING[operator] * _HALF_UNIT)))]
    if half_sums and operator in SUMS:
        results = [_summed_in_float16(results[0], call, apply)]
    return [_as_half(r) if isinstance(r, Tensor) and not r.chosen else r for r in results]


def _widened(value: Any, exact: bool, half_sums: bool) -> Any:
    if not isinstance(value, Tensor):
        return value.astype(np.float32)
    return replace(value, dtype="float32") if exact else rounded(value, half_sums)


def _as_half(tensor: Tensor) -> Tensor:
    tensor = with_float16_ties(tensor) if tensor.softmax else tensor
    return replace(tensor, dtype="float16", made=None, awaits_bias=False)


def _fits_float16(numbers: Any) -> bool:
    with np.errstate(over="ignore"):
        return bool((np.asarray(numbers).astype(np.float16) == np.asarray(numbers)).all())


def _summed_in_float16(result: Tensor, call: OnnxCall, apply: Callable[[OnnxCall], list[Any]]) -> Tensor:
    """A layer's `result`, plus the error of rounding each product and partial sum to float16.

    If one of those may overflow, the `Half` step makes the error infinite.
    """
    loss = (result.terms + 2) * _HALF_UNIT
    if loss > 0.5 or call.setting("alpha", 1) != 1 or call.setting("beta", 1) != 1:
        raise Unreadable("it sums in float16 with a factor, or over more than 1,000 products")
    sizes = [v.activate(Abs()) if isinstance(v, Tensor) else None if v is None else np.abs(v) for v in call.inputs]
    doubled = apply(replace(call, inputs=sizes))[0].shift(np.array(_SMALLEST_NORMAL)).scale(np.array(2.0))
    return result.activate(Stray(loss / (1 - loss) / 2), doubled.activate(Half()))
