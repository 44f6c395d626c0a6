"""Reading an ONNX graph as a chain of layers: one small function for each operator that we understand."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from stache_verify.network.graph import Unreadable
from stache_verify.network.operations import Relu, Tanh
from stache_verify.network.readers.tensor import LogSum, Tensor
from stache_verify.policies.formats.onnx.model import start_session
from stache_verify.space.arrays import Array

_IR_VERSION = 9


@dataclass(frozen=True)
class Call:
    """A node, with the value of each input: a Tensor, a LogSum, a constant array, or None if it is left out."""

    inputs: list[Any]
    attributes: dict[str, Any]
    opset: int

    def constant(self, position: int, attribute: str = "") -> Any:
        """An input that must not depend on the observation. Older opsets give many of them as attributes."""
        if attribute in self.attributes:
            return np.asarray(self.attributes[attribute])
        value = self.inputs[position] if position < len(self.inputs) else None
        if isinstance(value, Tensor | LogSum):
            raise Unreadable("it joins two branches")
        return value


def read_graph(serialized: bytes, input_name: str, start: Tensor, output_name: str) -> Tensor:
    model = onnx.load_model_from_string(serialized)
    opsets = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    if len(opsets) != 1 or opsets[0] < 7 or model.functions:
        raise Unreadable("it uses local functions, or an ONNX opset before 7")
    try:
        values: dict[str, Any] = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        values |= {"": None, input_name: replace(start, fused=True)}
        for node in _needed(model.graph, output_name):
            attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            values[node.output[0]] = _apply(node, Call([values[name] for name in node.input], attributes, opsets[0]))
        result = values[output_name]
    except (ValueError, TypeError, LookupError, AttributeError):
        raise Unreadable("its graph has a form that we do not know") from None
    if not isinstance(result, Tensor):
        raise Unreadable("its output is not a row of scores")
    return result


def _needed(graph: onnx.GraphProto, output_name: str) -> list[onnx.NodeProto]:
    """The nodes that the output depends on, in order."""
    wanted, nodes = {output_name}, []
    for node in reversed(graph.node):
        if wanted.intersection(filter(None, node.output)):
            wanted.update(node.input)
            nodes.append(node)
    return nodes[::-1]


def _apply(node: onnx.NodeProto, call: Call) -> Any:
    computed = any(isinstance(value, Tensor | LogSum) for value in call.inputs)
    if node.domain not in ("", "ai.onnx") or node.op_type not in (_ON_TENSORS | _SHAPES if computed else _ON_CONSTANTS):
        raise Unreadable(f"it has the operator {node.op_type}")
    if not computed:
        return _fold(node, call)
    if node.op_type in _SHAPES:
        return call.inputs[0].rearrange(lambda array: _SHAPES[node.op_type](array, call))
    return _ON_TENSORS[node.op_type](call)


def _fold(node: onnx.NodeProto, call: Call) -> Array:
    """A node of constants is run by the runtime itself, so that ours are the same to the last bit."""
    if node.op_type == "Constant" and "value" in call.attributes:
        return numpy_helper.to_array(call.attributes["value"])
    given = {name: value for name, value in zip(node.input, call.inputs, strict=True) if name}
    tensors = [numpy_helper.from_array(value, name) for name, value in given.items()]
    graph = helper.make_graph([node], "constant", [], [onnx.ValueInfoProto(name=node.output[0])], tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", call.opset)], ir_version=_IR_VERSION)
    try:
        return np.asarray(start_session(model.SerializeToString()).run(None, {})[0])
    except Exception:  # onnxruntime's errors have no common root
        raise Unreadable(f"its constant {node.op_type} cannot be computed alone") from None


def _reshape(array: Array, call: Call) -> Array:
    keeps = not call.attributes.get("allowzero", 0)
    return array.reshape([array.shape[i] if size == 0 and keeps else size for i, size in enumerate(call.constant(1))])


def _flatten(array: Array, call: Call) -> Array:
    return array.reshape(math.prod(array.shape[: call.attributes.get("axis", 1)]), -1)


def _axes(call: Call) -> Any:
    axes = call.constant(1, "axes")
    return None if axes is None else tuple(axes.ravel().tolist())


def _float32(constant: Array) -> Array:
    if constant.dtype != np.float32:
        raise Unreadable(f"it computes in {constant.dtype}, not float32")
    return constant


def _gemm(call: Call) -> Tensor:
    attributes, bias = call.attributes, call.constant(2)
    if attributes.get("transA", 0) or attributes.get("alpha", 1) != 1 or attributes.get("beta", 1) != 1:
        raise Unreadable("it has a Gemm that scales or transposes its input")
    weight = _float32(call.constant(1))
    return call.inputs[0].linear(weight if attributes.get("transB", 0) else weight.T, bias)


def _operands(call: Call) -> tuple[Tensor, Array]:
    """Of an operator whose order does not matter."""
    first = int(not isinstance(call.inputs[0], Tensor))
    return call.inputs[first], _float32(call.constant(1 - first))


def _sub(call: Call) -> Tensor:
    left, right = call.inputs
    if isinstance(left, np.ndarray):
        return right.scale(np.array(-1.0)).shift(_float32(left))
    return left.shift(-_float32(right)) if isinstance(right, np.ndarray) else left.subtract(right)


def _clip(call: Call) -> Tensor:
    low, high = call.constant(1, "min"), call.constant(2, "max")
    return call.inputs[0].clip(*(None if limit is None else limit.item() for limit in (low, high)))


def _softmax(call: Call, *, log: bool) -> Tensor:
    return call.inputs[0].normalise(call.attributes.get("axis", -1 if call.opset >= 13 else 1), log=log)


def _log_sum(call: Call) -> LogSum:
    (axis,) = _axes(call)
    if not call.attributes.get("keepdims", 1):
        raise Unreadable("it has the operator ReduceLogSumExp")
    return LogSum(call.inputs[0], axis)


def _argmax(call: Call) -> Tensor:
    if call.attributes.get("select_last_index", 0):
        raise Unreadable("it breaks ties towards the last action")
    return call.inputs[0].argmax(call.attributes.get("axis", 0), keep=bool(call.attributes.get("keepdims", 1)))


def _one_hot(call: Call) -> Tensor:
    depth, levels = call.constant(1), call.constant(2)
    if call.attributes.get("axis", -1) != -1 or levels.tolist() != [0, 1]:
        raise Unreadable("it has a OneHot that is not of zeros and ones along the last axis")
    return call.inputs[0].make_one_hot(int(depth.item()), levels.dtype.name)


def _equal(call: Call) -> Tensor:
    """How torch's newer exporter writes a one-hot: the index compared with 0, 1, 2 ..."""
    index, counted = call.inputs[0], call.constant(1)
    if index.shape[-1:] != (1,) or counted.ndim != 1 or counted.tolist() != list(range(len(counted))):
        raise Unreadable("it has the operator Equal")
    return index.rearrange(lambda array: array[..., 0]).make_one_hot(len(counted), "bool")


def _type(call: Call) -> str:
    return helper.tensor_dtype_to_np_dtype(call.attributes["to"]).name


def _shape(shape: tuple[int, ...], call: Call) -> Array:
    return np.array(shape[call.attributes.get("start", 0) : call.attributes.get("end")], np.int64)


_SHAPES: dict[str, Callable[..., Any]] = {
    "Identity": lambda array, call: array,
    "Dropout": lambda array, call: array,  # one in training mode was refused when the file was read
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": lambda array, call: array.squeeze(_axes(call)),
    "Unsqueeze": lambda array, call: np.expand_dims(array, _axes(call)),
}
_ON_TENSORS: dict[str, Callable[..., Any]] = {
    "Gemm": _gemm,
    "MatMul": lambda call: call.inputs[0].linear(_float32(call.constant(1)).T, None),
    "Add": lambda call: Tensor.shift(*_operands(call)),
    "Mul": lambda call: Tensor.scale(*_operands(call)),
    "Sub": _sub,
    "Div": lambda call: call.inputs[0].divide(_float32(call.constant(1))),
    "Relu": lambda call: call.inputs[0].activate(Relu()),
    "Tanh": lambda call: call.inputs[0].activate(Tanh()),
    "Clip": _clip,
    "Softmax": lambda call: _softmax(call, log=False),
    "LogSoftmax": lambda call: _softmax(call, log=True),
    "ReduceLogSumExp": _log_sum,
    "ArgMax": _argmax,
    "OneHot": _one_hot,
    "Equal": _equal,
    "Cast": lambda call: call.inputs[0].cast(_type(call)),
    "Shape": lambda call: _shape(call.inputs[0].full_shape, call),
}
_ON_CONSTANTS = (
    *("Constant", "ConstantOfShape", "Shape", "Cast", "Transpose", "Concat", "Gather", "Slice", "Range", *_SHAPES),
    *("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Sqrt", "Pow", "Reciprocal"),
)
