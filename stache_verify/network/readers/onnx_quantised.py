"""Reading statically quantised ONNX graphs, in the QDQ and the QOperator format.

Integers are read as the real values that they stand for. So a QLinear operator is its plain operator followed by a
`Quantise`, just like the QDQ steps that the runtime may fuse into it. Both get extra error terms for the runtime's
integer routines ("integer kernels"). In this file, "codes" are quantised integers, and a "grid" is the `Quantise` step
that rounds to the values that they can stand for.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from onnx import helper

from stache_verify.kernel.arrays import Array, Floats
from stache_verify.kernel.network.graph import Node, Unreadable
from stache_verify.kernel.network.operations import Maximum, Offset, Quantise, Relu, Sigmoid, Stray
from stache_verify.kernel.network.rounding import UNIT
from stache_verify.network.readers.branches import concatenate
from stache_verify.network.readers.onnx_fusions import RoundedBias
from stache_verify.network.readers.onnx_operators import OPERATORS, OnnxCall
from stache_verify.network.readers.onnx_session import MICROSOFT, run_alone
from stache_verify.network.readers.softmax import probabilities
from stache_verify.network.readers.tensor import Tensor, spread

_EXACT_SUMS = (
    "The network rounds to integers where its file says. In between it runs in IEEE float32, or with exact integer "
    "sums, as onnxruntime does on this processor. On x86 without VNNI, those sums can saturate."
)
_SATURATING_SUMS = (
    "The network rounds to integers where its file says. In between it runs in IEEE float32, or with integer sums in "
    "which two adjacent products may saturate at 16 bits, as onnxruntime's do on this processor."
)
_TYPES = ("int8", "uint8", "int16", "uint16")
_BYTE, _SHORT, _INT = 255, 2**15 - 1, 2**31 - 1  # the greatest uint8, int16 and int32
# A QLinearAdd adds the zero points separately, so its error is relative to its operands' whole ranges.
_ADDITION_ERROR = 16 * UNIT
_ON_CODES = ("Identity", "MaxPool", "ArgMax", "ArgMin", "Shape")  # these may take integers, as may any rearrangement
_SUMS = ("Gemm", "MatMul", "Conv", "Add")  # the operators that add up products or values


@dataclass(frozen=True, eq=False)
class Codes:
    """Integers that are computed from the observation. `real` holds (integers - zero) * scale."""

    real: Tensor
    scale: Array
    zero: Array

    @property
    def grid(self) -> Quantise:
        return _grid(self.scale, self.zero)


class Weights(NamedTuple):
    """A quantised constant: its real values, its integers, and their scales. The three arrays have one shape."""

    real: Array
    codes: Array
    scales: Array


def on_codes(operator: str, call: OnnxCall, apply: Callable[[OnnxCall], list[Any]], rearranges: bool) -> list[Any]:
    """Read an operator that takes integers, and only moves or compares them."""
    codes = call.inputs[0] if operator != "Concat" else next(v for v in call.inputs if isinstance(v, Codes))
    if not isinstance(codes, Codes) or not (rearranges or operator in _ON_CODES):
        raise Unreadable(f"it has the operator {operator} on quantised values")
    inputs, moved = list(call.inputs), range(len(call.inputs) if operator == "Concat" else 1)
    if operator == "Pad":
        inputs[2:3], moved = [_or_zero(call.constant(2), codes.zero.dtype)], range(0, 3, 2)
    for position in moved:
        inputs[position] = _real(_dequantise(inputs[position], codes.scale, codes.zero))
    results = apply(replace(call, inputs=inputs))
    return [replace(codes, real=r) if isinstance(r, Tensor) and not r.chosen else r for r in results]


def on_reals(operator: str, call: OnnxCall, apply: Callable[[OnnxCall], list[Any]]) -> list[Any]:
    """Read a plain operator. If its operands are dequantised, allow for the integer kernel that may replace it."""
    results = apply(replace(call, inputs=list(map(_real, call.inputs))))
    if operator not in _SUMS:
        return results
    grids = [grid_of(value.nodes) if isinstance(value, Tensor) else None for value in call.inputs]
    return [_as_fused(operator, call, grids, results[0])]


# Quantising and dequantising


def _grid(scale: Array, zero: Array) -> Quantise:
    if scale.size > 1:
        raise Unreadable("it quantises a computed value by channel or by block")
    if zero.dtype.name not in _TYPES or scale.dtype != np.float32:
        raise Unreadable(f"it quantises from {scale.dtype} to {zero.dtype}")
    step, held = float(scale.item()), np.iinfo(zero.dtype)
    if not 1e-15 <= step <= 1e15:
        raise Unreadable("it quantises with a scale that is not between 1e-15 and 1e15")
    return Quantise(step, (held.min - zero.item()) * step, (held.max - zero.item()) * step)


def grid_of(nodes: tuple[Node, ...]) -> Quantise | None:
    """The one `Quantise` step that gave all these nodes' values, if they were only copied or max-pooled since."""
    grids, waiting, seen = set(), list(nodes), set()
    while waiting:
        if (node := waiting.pop()) in seen:
            continue
        seen.add(node)
        if isinstance(node.operation, Quantise):
            grids.add(node.operation)
        elif isinstance(node.operation, Maximum) or _is_copy(node.operation):
            waiting += node.operands
        else:
            return None
    return grids.pop() if len(grids) == 1 else None


def _is_copy(step: Any) -> bool:
    copies = getattr(step, "exact", False) and step.fan_in == 1 and not step.bias.any()
    return bool(copies and (step.forward(np.ones(step.input_width)) == 1).all())


def _quantise(tensor: Tensor, scale: Array, zero: Array) -> Codes:
    grid = _grid(scale, zero)
    tensor.source.arithmetic[_SATURATING_SUMS if sums_saturate() else _EXACT_SUMS] = None
    if tensor.softmax:  # a QLinearSoftmax multiplies by the whole part of 1 / scale, where it should divide by scale
        miss = abs(1 - np.floor(1 / scale).item() * grid.step) if tensor.normalised == "softmax" else 0
        tensor = (values := probabilities(tensor)).activate(Stray(miss), values)
    if grid_of(tensor.nodes) == grid:
        return Codes(tensor, scale, zero)
    if not grid.least and not all(isinstance(node.operation, Relu | Sigmoid) for node in tensor.nodes):
        # Quantisers drop a ReLU before a range that starts at 0. Put it back, since a ReLU is bounded more tightly.
        tensor = tensor.activate(Relu())
    return Codes(tensor.activate(grid), scale, zero)


def _dequantise(value: Any, scale: Array, zero: Array | None, axis: int = 1) -> Tensor | Weights:
    if isinstance(value, np.ndarray):
        if "int" not in value.dtype.name or scale.dtype != np.float32 or scale.ndim > 1:
            raise Unreadable(f"it dequantises weights from {value.dtype} to {scale.dtype}, or by block")
        along = (-1, *[1] * (value.ndim - 1 - axis % value.ndim)) if scale.size > 1 else ()
        zero = _or_zero(zero, value.dtype).astype(np.int64)
        whole = value.astype(np.int64) - zero.reshape(along if zero.size > 1 else ())
        scales = np.broadcast_to(scale.reshape(along), value.shape)
        return Weights(np.asarray(whole.astype(np.float32) * scales), value, scales)
    zero = _or_zero(zero, value.zero.dtype if isinstance(value, Codes) else value.dtype)
    if isinstance(value, Tensor):  # an observation that is given as integers
        value = _quantise(value.cast("float32").shift(-zero.astype(np.float32)).scale(scale), scale, zero)
    if value.grid != _grid(scale, zero):
        raise Unreadable("it dequantises values with another scale or zero point than they were quantised with")
    return value.real


def _real(value: Any) -> Any:
    return value.real if isinstance(value, Weights) else value


def _or_zero(value: Array | None, dtype: Any) -> Array:
    return np.zeros((), dtype) if value is None else value


def _quantize_linear(call: OnnxCall) -> Codes | Array:
    value, scale = _real(call.inputs[0]), call.constant(1)
    zero = _or_zero(call.constant(2), helper.tensor_dtype_to_np_dtype(call.setting("output_dtype", 0) or 2))
    if call.setting("precision", 0) > 1:
        raise Unreadable("it quantises in another precision than float32")
    if isinstance(value, Tensor):
        return _quantise(value, scale, zero)
    node = helper.make_node("QuantizeLinear", [], ["codes"], axis=call.setting("axis", 1))
    return run_alone(node, [value, scale, np.broadcast_to(zero, scale.shape)], 21)[0]


def _dequantize_linear(call: OnnxCall) -> Tensor | Weights:
    if call.setting("output_dtype", 0) > 1 or call.setting("block_size", 0):
        raise Unreadable("it dequantises by block, or to another type than float32")
    return _dequantise(call.inputs[0], call.constant(1), call.constant(2), call.setting("axis", 1))


# What integer kernels do differently


@cache
def sums_saturate() -> bool:
    """Whether this processor's kernel for uint8 times int8 saturates, as it does on x86 without VNNI."""
    node, weights = helper.make_node("MatMulInteger", [], ["sums"]), np.full((64, 32), 127, np.int8)
    sums = (run_alone(node, [np.full((rows, 64), _BYTE, np.uint8), weights], 13)[0] for rows in (1, 8))
    return any((found != 64 * 127 * _BYTE).any() for found in sums)


def _as_fused(operator: str, call: OnnxCall, grids: list[Quantise | None], result: Any) -> Any:
    """The result, plus the error that an integer kernel may add. `grids` has each operand's `Quantise`, or None."""
    spans = [_span(value, grid) for value, grid in zip(call.inputs[:2], grids, strict=False)]
    if operator == "Add" and isinstance(result, Tensor) and all(spans):
        return result.activate(Offset(np.full(result.width, _ADDITION_ERROR * sum(spans))))
    if operator == "Add" or (grid := grids[0]) is None or not isinstance(weights := call.inputs[1], Weights):
        if isinstance(result, Tensor) and all(spans):
            raise Unreadable("it multiplies quantised values with the weights first")
        return result
    turned = operator == "MatMul" or (operator == "Gemm" and not call.setting("transB", 0))
    real, codes, scales = (np.atleast_2d(part.T) if turned else part.reshape(len(part), -1) for part in weights)

    def by_output(values: Floats) -> Floats:
        return spread(values.reshape(-1, *[1] * (len(result.shape) - 2 if operator == "Conv" else 0)), result.shape)

    # `units` is the real value that 1 stands for in the layer's integer sums.
    units, bias = grid.step * scales.astype(np.float64), call.value(2)
    if isinstance(bias, np.ndarray):  # the optimiser rounds a float bias to whole units
        result = result.activate(RoundedBias(by_output(units.max(axis=1)) / 2))
    if not all(spans):  # only operands of 8 bits have integer kernels
        return result
    added = 0 if bias is None or isinstance(bias, Tensor) else np.abs(_real(bias))
    sums = by_output(np.abs(real).sum(axis=1) * spans[0])
    sums += by_output(np.asarray(added)) if operator == "Conv" else spread(added, result.shape)
    if not (sums < _INT * by_output(units.min(axis=1))).all():
        raise Unreadable("its integer sums may overflow 32 bits")
    if codes.dtype != np.int8 or 2 * _BYTE * np.abs(codes.astype(int)).max() <= _SHORT or not sums_saturate():
        return result
    if operator == "Conv" or call.setting("transA", 0) or call.setting("alpha", 1) != 1 or weights.real.ndim != 2:
        raise Unreadable(f"on this processor, its {operator}'s integer sums can saturate (quantise with reduce_range)")
    return _with_saturation(result, call.tensor, grid, codes, units.max(axis=1))


def _span(value: Any, grid: Quantise | None) -> float:
    """The width of the range of real values that an 8-bit operand can hold; 0 for any other operand."""
    if isinstance(value, Weights):
        return _BYTE * float(np.abs(value.scales).max()) if value.codes.itemsize == 1 else 0
    return grid.most - grid.least if grid and grid.most - grid.least < (_BYTE + 1) * grid.step else 0


def _with_saturation(result: Tensor, inputs: Tensor, grid: Quantise, codes: Array, units: Floats) -> Tensor:
    """Allow for what is lost if the products of two adjacent inputs, as uint8, are added in 16 bits with saturation."""
    pairs = codes[:, : codes.shape[1] // 2 * 2].astype(np.float64).reshape(len(codes), -1, 2)
    # Only two weights of the same sign can saturate.
    outputs, places = np.nonzero(_BYTE * np.abs(pairs.sum(axis=2)) > _SHORT)
    if not len(outputs):
        return result
    factors = np.abs(pairs[outputs, places]) / grid.step
    taken = inputs.places()[..., 2 * places[:, None] + np.arange(2)]
    beyond = inputs.weighted(taken, factors, -grid.least * factors.sum(axis=1) - _SHORT).activate(Relu())
    lost = beyond.linear(units[:, None] * (np.arange(len(codes))[:, None] == outputs), None)
    return result.activate(Stray(1), lost)


def _require_plain_kernel(operator: str, call: OnnxCall, operands: list[Any], spans: list[float], step: float) -> None:
    """Refuse the cases in which a QLinear operator is known to differ from its plain operator."""
    if call.setting("channels_last", 0) or (call.setting("ceil_mode", 0) and call.setting("count_include_pad", 0)):
        raise Unreadable(f"it has a quantised {operator} with its channels last, or that counts padding past its edge")
    if operator in ("Add", "Mul") and max(sum(spans), np.prod(spans)) > _INT / 2 * step:
        raise Unreadable(f"its quantised {operator} may overflow 32 bits")
    if operator == "Softmax" and not OPERATORS[operator](replace(call, inputs=operands)).softmax:
        raise Unreadable("it has a quantised Softmax that is not over one row of scores")
    if operator == "Softmax" and not _softmax_reaches_one(call, operands[0].shape):
        raise Unreadable("its QLinearSoftmax overflows near 1 (leave the Softmax out when you quantise)")


def _softmax_reaches_one(call: OnnxCall, shape: tuple[int, ...]) -> bool:
    """Whether the runtime's QLinearSoftmax is right where one score is far ahead. In some versions it overflows."""
    dtype, scale = call.inputs[0].zero.dtype, call.constant(3)
    codes, zero = np.full(shape, np.iinfo(dtype).min, dtype), _or_zero(call.constant(4), dtype)
    codes.flat[0] = np.iinfo(dtype).max
    node = helper.make_node("QLinearSoftmax", [], ["codes"], domain=MICROSOFT, **call.attributes)
    found = run_alone(node, [codes, np.array(1, np.float32), np.zeros((), dtype), scale, zero], 13)[0]
    return bool(abs((int(found.flat[0]) - zero.item()) * scale.item() - min(1, _grid(scale, zero).most)) < 0.02)


# The QOperator format


def _q_linear(call: OnnxCall, operator: str, axes: tuple[int, ...] = (1,), bias: int | None = None) -> Tensor | Codes:
    """Read a QLinear operator as the plain `operator` on dequantised operands, and quantise the result.

    The inputs are (integers, scale, zero point) for each operand, the result's scale and zero point, and a bias. `axes`
    has the axis of each operand along which its scale may vary, and `bias` is that input's position.
    """
    if bias is not None:
        added, call = call.constant(bias), replace(call, inputs=call.inputs[:bias] + call.inputs[bias + 1 :])
    starts = range(0, 3 * len(axes), 3)
    operands = [_operand(call, start, axis) for start, axis in zip(starts, axes, strict=True)]
    grids = [_operand_grid(call, start) for start in starts]
    if bias is not None and added is not None:
        operands.append(_dequantise(added, call.constant(1).ravel() * call.constant(4).ravel(), None, -1))
    scale, zero = call.constant(3 * len(axes)), call.constant(3 * len(axes) + 1)
    call = replace(call, opset=call.setting("opset", call.opset))
    if scale is not None:
        _require_plain_kernel(operator, call, operands, list(map(_span, operands, grids)), scale.item())
    plain = OnnxCall(operands, call.attributes | {"beta": call.setting("alpha", 1)}, call.opset)
    result = OPERATORS[operator](replace(plain, inputs=list(map(_real, operands))))
    if operator in _SUMS:
        result = _as_fused(operator, plain, grids, result)
    if scale is None:
        return result
    first = call.inputs[0]
    return _quantise(result, scale, _or_zero(zero, first.zero.dtype if isinstance(first, Codes) else first.dtype))


def _operand(call: OnnxCall, start: int, axis: int = 1) -> Tensor | Weights:
    return _dequantise(call.inputs[start], call.constant(start + 1), call.constant(start + 2), axis)


def _operand_grid(call: OnnxCall, start: int) -> Quantise | None:
    if isinstance(value := call.inputs[start], np.ndarray):
        return None
    if isinstance(value, Codes):
        return value.grid
    return _grid(call.constant(start + 1), _or_zero(call.constant(start + 2), value.dtype))


def _q_linear_concat(call: OnnxCall) -> Codes:
    parts = [_real(_operand(call, start)) for start in range(2, len(call.inputs), 3)]
    return _quantise(concatenate(parts, call.attributes["axis"]), call.constant(0), call.constant(1))


def _matmul_integer_to_float(call: OnnxCall) -> Tensor:
    product: Any = _q_linear(replace(call, inputs=[call.value(i) for i in (0, 2, 4, 1, 3, 5)]), "MatMul", (0, -1))
    return product if call.value(6) is None else product.shift(call.constant(6))


QUANTISED: dict[str, Callable[[OnnxCall], Any]] = {
    "QuantizeLinear": _quantize_linear,
    "DequantizeLinear": _dequantize_linear,
    "QGemm": lambda call: _q_linear(call, "Gemm", (0, 0 if call.setting("transB", 0) else 1), bias=6),
    "QLinearMatMul": partial(_q_linear, operator="MatMul", axes=(0, -1)),
    "QLinearConv": partial(_q_linear, operator="Conv", axes=(1, 0), bias=8),
    "QLinearConcat": _q_linear_concat,
    "MatMulIntegerToFloat": _matmul_integer_to_float,
    **{f"QLinear{name}": partial(_q_linear, operator=name, axes=(1, 1)) for name in ("Add", "Mul")},
    **{
        f"QLinear{name}": partial(_q_linear, operator=name)
        for name in ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
    },
}
