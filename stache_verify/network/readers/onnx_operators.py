"""The ONNX operators that compute: one small function, or one line of the table, for each that we understand."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import helper

from stache_verify.kernel.arrays import Array
from stache_verify.kernel.network import operations
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.network.readers import activations, branches, reductions, windows
from stache_verify.network.readers.branches import LogSum, is_computed
from stache_verify.network.readers.gates import Exceeds
from stache_verify.network.readers.softmax import softmax
from stache_verify.network.readers.tensor import Tensor


@dataclass(frozen=True)
class OnnxCall:
    """A node, with the value of each input: computed, a constant array, or None if it is left out.

    The runtime has checked the graph's types, so the constants beside a float32 tensor are float32 too.
    """

    inputs: list[Any]
    attributes: dict[str, Any]
    opset: int

    @property
    def tensor(self) -> Tensor:
        """The first input, which must be computed from the observation."""
        if not isinstance(self.inputs[0], Tensor):
            raise Unreadable("it computes a weight or a setting from the observation")
        return self.inputs[0]

    def value(self, position: int) -> Any:
        return self.inputs[position] if position < len(self.inputs) else None

    def constant(self, position: int, attribute: str = "") -> Any:
        """An input that must not depend on the observation. Older opsets give many of them as attributes."""
        if attribute in self.attributes:
            return np.asarray(self.attributes[attribute])
        return branches.require_constant(self.value(position))

    def setting(self, name: str, default: Any) -> Any:
        value = self.attributes.get(name, default)
        return value.decode() if isinstance(value, bytes) else value


def _axes(call: OnnxCall) -> Any:
    axes = call.constant(1, "axes")
    return None if axes is None else tuple(axes.ravel().tolist())


def _gemm(call: OnnxCall) -> Tensor:
    if not is_computed(call.inputs[0]):  # the weight comes first: read A B + C as the transpose of B' A' + C'
        flipped = {"transA": not call.setting("transB", 0), "transB": not call.setting("transA", 0)}
        added = call.constant(2)
        inputs = [call.inputs[1], call.inputs[0], None if added is None else np.atleast_2d(added).T]
        return _gemm(OnnxCall(inputs, call.attributes | flipped, call.opset)).rearrange(np.transpose)
    tensor = call.tensor.rearrange(np.transpose) if call.setting("transA", 0) else call.tensor
    weight = call.constant(1) if call.setting("transB", 0) else call.constant(1).T
    return branches.scaled_layer(tensor, weight, call.value(2), call.setting("alpha", 1), call.setting("beta", 1))


def _window(call: OnnxCall, kernel: Any) -> windows.Window:
    ones, mode = [1] * len(kernel), call.setting("auto_pad", "NOTSET")
    strides, dilations = call.setting("strides", ones), call.setting("dilations", ones)
    before, after = np.reshape(call.setting("pads", [0] * 2 * len(kernel)), (2, -1))
    overhang = bool(call.setting("ceil_mode", 0))
    if mode != "NOTSET" and (overhang or max(dilations) > 1 or before.any() or after.any()):
        raise Unreadable("it has an automatic padding together with pads, dilations or ceil_mode")
    if mode.startswith("SAME"):
        space = np.array(call.tensor.shape[2:])
        needed = (-(-space // strides) - 1) * strides + np.array(kernel) - space
        if (needed < 0).any():
            raise Unreadable("it has an automatic padding with a stride that is longer than its kernel")
        before = (needed + (mode == "SAME_LOWER")) // 2
        after = needed - before
    return windows.Window(kernel, strides, dilations, before.tolist(), after.tolist(), overhang)


def _conv(call: OnnxCall) -> Tensor:
    weight = call.constant(1)
    window = _window(call, weight.shape[2:])
    return windows.convolve(call.tensor, weight, call.constant(2), window, call.setting("group", 1))


def _max_pool(call: OnnxCall) -> Tensor:
    if any(isinstance(node.operation, operations.Affine) and not node.operation.fan_in for node in call.tensor.nodes):
        raise Unreadable("it pads before a MaxPool, and the runtime may leave that padding out")
    return windows.max_pool(
        call.tensor, _window(call, call.attributes["kernel_shape"]).positions(call.tensor.shape[2:])
    )


def _average_pool(call: OnnxCall) -> Tensor:
    window = _window(call, call.attributes["kernel_shape"])
    padded = window if call.setting("count_include_pad", 0) else None
    return windows.average_pool(call.tensor, window.positions(call.tensor.shape[2:]), padded)


def _reduce(call: OnnxCall, reduction: Callable[..., Tensor]) -> Tensor:
    if not _axes(call) and call.setting("noop_with_empty_axes", 0):
        return call.tensor
    return reduction(call.tensor, _axes(call), bool(call.setting("keepdims", 1)))


def _globally(call: OnnxCall, reduction: Callable[..., Tensor]) -> Tensor:
    return reduction(call.tensor, range(2, len(call.tensor.shape)), True)


def _batch_norm(call: OnnxCall) -> Tensor:
    if call.setting("training_mode", 0) or not call.setting("spatial", 1):
        raise Unreadable("it has a BatchNormalization that is in training mode, or not by channel")
    weight, bias, mean, variance = (call.constant(position) for position in range(1, 5))
    return reductions.batch_norm(call.tensor, mean, variance, call.setting("epsilon", 1e-5), weight, bias)


def _norm(call: OnnxCall, norm: Callable[..., Tensor]) -> Tensor:
    if call.setting("stash_type", 1) != 1:
        raise Unreadable("it normalises in another type than float32")
    axes = range(call.tensor.axis(call.setting("axis", -1)), len(call.tensor.shape))
    return norm(call.tensor, axes, call.setting("epsilon", 1e-5), call.value(1), call.value(2))


def _number(call: OnnxCall, operator: str) -> float:
    """The second input, as one number that does not change the first one's shape."""
    constant = call.constant(1)
    if constant.size != 1 or constant.ndim > len(call.tensor.shape):
        raise Unreadable(f"it has the operator {operator}")
    return float(constant.item())


def _selu(call: OnnxCall) -> Tensor:
    alpha, scale = call.setting("alpha", activations.SELU_ALPHA), call.setting("gamma", activations.SELU_SCALE)
    return activations.elu(call.tensor, alpha, scale)


def _softmax(call: OnnxCall, *, log: bool) -> Tensor:
    tensor, axis = call.tensor, call.attributes.get("axis", -1 if call.opset >= 13 else 1)
    if tensor.shape[axis] in (1, tensor.width):
        return tensor.normalise(axis, log=log)
    return softmax(tensor, [axis] if call.opset >= 13 else range(tensor.axis(axis), len(tensor.shape)), log=log)


def _log_sum(call: OnnxCall) -> LogSum:
    (axis,) = _axes(call)
    if not call.attributes.get("keepdims", 1):
        raise Unreadable("it has the operator ReduceLogSumExp")
    return LogSum(call.inputs[0], axis)


def _choose(call: OnnxCall, choice: Callable[..., Tensor]) -> Tensor:
    if call.attributes.get("select_last_index", 0):
        raise Unreadable("it breaks ties towards the last action")
    return choice(call.inputs[0], call.attributes.get("axis", 0), keep=bool(call.attributes.get("keepdims", 1)))


def _one_hot(call: OnnxCall) -> Tensor:
    depth, levels = call.constant(1), call.constant(2)
    if call.attributes.get("axis", -1) != -1 or levels.tolist() != [0, 1]:
        raise Unreadable("it has a OneHot that is not of zeros and ones along the last axis")
    return call.inputs[0].make_one_hot(int(depth.item()), levels.dtype.name)


def _equal(call: OnnxCall) -> Tensor:
    """Read an Equal only as torch's newer exporter uses it for a one-hot: an index compared with 0, 1, 2 ..."""
    index, counted = call.inputs[0], call.constant(1)
    if index.shape[-1:] != (1,) or counted.ndim != 1 or counted.tolist() != list(range(len(counted))):
        raise Unreadable("it has the operator Equal")
    return index.rearrange(lambda array: array[..., 0]).make_one_hot(len(counted), "bool")


def cast_type(call: OnnxCall) -> str:
    """The type that a Cast or a CastLike gives."""
    if "to" not in call.attributes:
        return str(call.inputs[1].dtype)
    return helper.tensor_dtype_to_np_dtype(call.attributes["to"]).name


def _cast_like(call: OnnxCall) -> Any:
    value, dtype = call.inputs[0], cast_type(call)
    return value.cast(dtype) if isinstance(value, Tensor) else value.astype(dtype)


def _shape(shape: tuple[int, ...], call: OnnxCall) -> Array:
    return np.array(shape[call.attributes.get("start", 0) : call.attributes.get("end")], np.int64)


def _then_activate(tensor: Tensor, call: OnnxCall, settings: list[float]) -> Tensor:
    """Apply the activation that the optimiser fused into this layer."""
    name = call.setting("activation", "Identity")
    named = dict(zip(("min", "max") if name == "Clip" else ("alpha", "beta"), settings, strict=False))
    prefixed = {
        key.removeprefix("activation_"): value for key, value in call.attributes.items() if "activation_" in key
    }
    return OPERATORS[name](OnnxCall([tensor], named | prefixed, call.opset))


def _fused_conv(call: OnnxCall) -> Tensor:
    return _then_activate(_plus(_conv(call), call.value(3)), call, call.setting("activation_params", []))


def _fused_matmul(call: OnnxCall) -> Tensor:
    if call.setting("transBatchA", 0) or call.setting("transBatchB", 0):
        raise Unreadable("it transposes its batch")

    def turned(value: Any, flag: str) -> Any:
        if not call.setting(flag, 0) or len(value.shape) < 2:
            return value
        return value.rearrange(np.matrix_transpose) if isinstance(value, Tensor) else np.matrix_transpose(value)

    product = branches.matmul(turned(call.inputs[0], "transA"), turned(call.inputs[1], "transB"))
    return _then_activate(product.scale(np.array(call.setting("alpha", 1))), call, [])


def _quick_gelu(call: OnnxCall) -> Tensor:
    gate = call.tensor.scale(np.array(call.attributes["alpha"])).activate(operations.Sigmoid())
    return branches.multiply(call.tensor, gate)


def _skip_layer_norm(call: OnnxCall) -> Tensor:
    total = _plus(_plus(call.tensor, call.value(4)), call.inputs[1])
    return reductions.layer_norm(total, [-1], call.attributes["epsilon"], call.inputs[2], call.value(3))


def _plus(tensor: Tensor, added: Any) -> Tensor:
    return tensor if added is None else branches.add(tensor, added)


def _activation(operation: operations.Elementwise) -> Callable[[OnnxCall], Tensor]:
    return lambda call: call.tensor.activate(operation)


def _pairwise(step: Callable[[Any, Any], Tensor]) -> Callable[[OnnxCall], Tensor]:
    return lambda call: reduce(step, call.inputs)


OPERATORS: dict[str, Callable[[OnnxCall], Any]] = {
    "Identity": lambda call: call.inputs[0],
    "Dropout": lambda call: call.inputs[0],  # a Dropout in training mode was refused when the file was read
    "Gemm": _gemm,
    "MatMul": lambda call: branches.matmul(*call.inputs),
    "Conv": _conv,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "GlobalMaxPool": partial(_globally, reduction=reductions.largest),
    "GlobalAveragePool": partial(_globally, reduction=reductions.mean),
    "ReduceSum": partial(_reduce, reduction=reductions.total),
    "ReduceMean": partial(_reduce, reduction=reductions.mean),
    "ReduceMax": partial(_reduce, reduction=reductions.largest),
    "ReduceMin": partial(_reduce, reduction=reductions.smallest),
    "BatchNormalization": _batch_norm,
    "LayerNormalization": partial(_norm, norm=reductions.layer_norm),
    "RMSNormalization": partial(_norm, norm=reductions.rms_norm),
    "Add": _pairwise(branches.add),
    "Sum": _pairwise(branches.add),
    "Sub": _pairwise(branches.subtract),
    "Mul": _pairwise(branches.multiply),
    "Div": _pairwise(branches.divide),
    "Max": _pairwise(branches.maximum),
    "Min": _pairwise(branches.minimum),
    "Neg": lambda call: call.tensor.negate(),
    "Pow": lambda call: branches.power(call.tensor, _number(call, "Pow")),
    **{
        name: _activation(getattr(operations, name)())
        for name in ("Relu", "Tanh", "Sigmoid", "Erf", "Exp", "Sin", "Cos", "Abs", "Sqrt", "Reciprocal")
    },
    "Softplus": _activation(operations.Softplus(1, math.inf)),
    "Greater": lambda call: Exceeds(call.tensor, _number(call, "Greater")),
    "Where": lambda call: activations.where(*call.inputs),
    "LeakyRelu": lambda call: activations.leaky_relu(call.tensor, call.setting("alpha", 0.01)),
    "PRelu": lambda call: activations.leaky_relu(call.tensor, call.constant(1)),
    "Elu": lambda call: activations.elu(call.tensor, call.setting("alpha", 1)),
    "Selu": _selu,
    "Celu": lambda call: activations.celu(call.tensor, call.setting("alpha", 1)),
    "Gelu": lambda call: activations.gelu(call.tensor, call.setting("approximate", "none")),
    "HardSigmoid": lambda c: activations.hard_sigmoid(c.tensor, c.setting("alpha", 0.2), c.setting("beta", 0.5)),
    "HardSwish": lambda call: activations.hard_swish(call.tensor),
    "Mish": lambda call: activations.mish(call.tensor),
    "Softsign": lambda call: activations.softsign(call.tensor),
    "Clip": lambda call: call.tensor.clip(call.constant(1, "min"), call.constant(2, "max")),
    "Softmax": partial(_softmax, log=False),
    "LogSoftmax": partial(_softmax, log=True),
    "ReduceLogSumExp": _log_sum,
    "ArgMax": partial(_choose, choice=Tensor.argmax),
    "ArgMin": partial(_choose, choice=Tensor.argmin),
    "OneHot": _one_hot,
    "Equal": _equal,
    "Cast": lambda call: call.tensor.cast(cast_type(call)),
    "CastLike": _cast_like,
    "Shape": lambda call: _shape(call.tensor.full_shape, call),
}
# onnxruntime's own operators, into which its optimiser fuses several steps.
FUSED: dict[str, Callable[[OnnxCall], Tensor]] = {
    "FusedGemm": lambda call: _then_activate(_gemm(call), call, []),
    "FusedConv": _fused_conv,
    **dict.fromkeys(("FusedMatMul", "FusedMatMulActivation"), _fused_matmul),
    "Gelu": OPERATORS["Gelu"],
    "BiasGelu": lambda call: activations.gelu(branches.add(*call.inputs), "none"),
    "FastGelu": lambda call: activations.gelu(_plus(call.tensor, call.value(1)), "tanh"),
    "QuickGelu": _quick_gelu,
    "SimplifiedLayerNormalization": OPERATORS["RMSNormalization"],
    "SkipLayerNormalization": _skip_layer_norm,
}
