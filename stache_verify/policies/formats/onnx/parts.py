"""The subgraph of an ONNX model on which one output depends. Only that subgraph is verified.

Exporters put more into a file than a deployed policy uses, such as a sampled action beside the best one.
"""

from collections.abc import Iterable
from contextlib import suppress
from operator import attrgetter
from typing import Any

import onnx
from onnx import helper, numpy_helper

from stache_verify.network.dependencies import needed_nodes
from stache_verify.policies.formats.onnx.file import messages_in
from stache_verify.runtime.errors import PolicyError

_RANDOM = ("Multinomial", "Bernoulli", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
_SOFTMAXES = ("Softmax", "LogSoftmax")
_KEEPING_VALUES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast")


class OnnxModel:
    def __init__(self, serialized: bytes) -> None:
        self._model = onnx.load_model_from_string(serialized)

    def serialized(self) -> bytes:
        return self._model.SerializeToString(deterministic=True)

    @property
    def inputs(self) -> list[str]:
        """The names of the inputs, without the weights that old exporters also list as inputs."""
        weights = {tensor.name for tensor in self._model.graph.initializer}
        return [port.name for port in self._model.graph.input if port.name not in weights]

    @property
    def outputs(self) -> dict[str, str]:
        """Each output's name, with its type and shape as text."""
        return {port.name: _described(port.type.tensor_type) for port in self._model.graph.output}

    @property
    def computed(self) -> list[str]:
        """The names of the tensors that its nodes compute."""
        return [name for node in self._model.graph.node for name in node.output]

    def shapes(self, names: Iterable[str]) -> dict[str, Any]:
        """The shapes of these inputs or outputs, with None for an axis of any size. None for one that has no shape."""
        tensors = {port.name: port.type.tensor_type for port in (*self._model.graph.output, *self._model.graph.input)}
        sizes = {name: tuple(max(axis.dim_value, 0) or None for axis in tensors[name].shape.dim) for name in names}
        return {name: shape if tensors[name].HasField("shape") else None for name, shape in sizes.items()}

    def part_for(self, output: str, *others: str) -> "OnnxModel":
        """A model with only these outputs, and the nodes, inputs, weights and functions that they need."""

        def is_other(node: onnx.NodeProto) -> bool:
            return not set(others).isdisjoint(node.output)

        part = OnnxModel(self.serialized())
        graph = part._model.graph
        nodes = needed_nodes(self._model.graph.node, output, _used_by, attrgetter("output"), is_other)
        wanted = {output, *others, *(name for node in nodes for name in _used_by(node))}
        del graph.node[:]
        graph.node.extend(nodes)
        _keep(graph.output, [port.name in (output, *others) for port in graph.output])
        for field in (graph.input, graph.initializer):
            _keep(field, [entry.name in wanted for entry in field])
        functions = part._model.functions
        called = _called(graph, functions)
        _keep(functions, [(function.domain, function.name) in called for function in functions])
        return part

    def with_output(self, tensor: str) -> bytes:
        """The serialised model, with this tensor among its outputs."""
        if tensor not in self.outputs:
            self._model.graph.output.add(name=tensor)
        return self.serialized()

    def logits(self, output: str) -> str | None:
        """The name of the tensor that goes into the softmax that gives `output`; None if no softmax gives it.

        If there are several softmaxes in a row, it is the input of the first.
        """
        standard = [node for node in self._model.graph.node if node.domain in ("", "ai.onnx")]
        makers = {name: node for node in standard for name in node.output}
        name, logits = output, None
        while (node := makers.pop(name, None)) is not None and node.op_type in (*_SOFTMAXES, *_KEEPING_VALUES):
            name = node.input[0]
            if node.op_type in _SOFTMAXES:
                logits = name
        return logits

    def randomness(self) -> str | None:
        """A description of the first node that draws random numbers, in subgraphs and functions too; or None."""
        messages = list(messages_in(self._model))
        nodes = [message for message in messages if isinstance(message, onnx.NodeProto)]
        for node in nodes:
            if node.op_type in _RANDOM:
                return f"a {node.op_type} node"
            if node.op_type == "Dropout" and _may_train(node, messages, nodes):
                return "a Dropout in training mode"
        return None

    def mixes_rows(self) -> bool:
        """Whether a row's answer may depend on its batch, as when all rows share the scale of a dynamic quantisation.

        Any model that rounds to float16 or to integers counts too. A batch sums in another order than a row alone, and
        such rounding can turn a difference in the last bit into a whole float16 or quantisation step.
        """
        messages = list(messages_in(self._model))
        if any(map(_is_float16, messages)):
            return True
        nodes = [message for message in messages if isinstance(message, onnx.NodeProto)]
        constants = {message.name: message for message in messages if isinstance(message, onnx.TensorProto)}
        constants |= {node.output[0]: node.attribute[0].t for node in nodes if _is_constant_tensor(node)}
        return any(_spans_batch(node, constants) for node in nodes)

    def deterministic_outputs(self) -> list[str]:
        return [name for name in self.outputs if self.part_for(name).randomness() is None]

    def deterministic_part_for(self, output: str, memory: Iterable[str], label: str) -> "OnnxModel":
        part = self.part_for(output, *memory)
        if (cause := part.randomness()) is not None:
            remedy = "Export it in eval mode, with deterministic=True."
            if others := [name for name in self.deterministic_outputs() if self.part_for(name).inputs]:
                remedy += f" Or, if one of these is the action or the scores, give it as --policy-output: {others}."
            raise PolicyError(f"{label} has {cause} before its output {output!r}, so that is random. {remedy}")
        return part


def _described(tensor: onnx.TypeProto.Tensor) -> str:
    known = tensor.elem_type in helper.get_all_tensor_dtypes()
    kind = onnx.TensorProto.DataType.Name(tensor.elem_type).lower() if known else "no tensor"
    return f"{kind}, shape {[axis.dim_value or axis.dim_param or None for axis in tensor.shape.dim]}"


def _is_constant_tensor(node: onnx.NodeProto) -> bool:
    return node.op_type == "Constant" and [attribute.name for attribute in node.attribute] == ["value"]


def _is_float16(message: Any) -> bool:
    if isinstance(message, onnx.AttributeProto):
        return message.name == "to" and message.i == onnx.TensorProto.FLOAT16
    return onnx.TensorProto.FLOAT16 in (getattr(message, "data_type", None), getattr(message, "elem_type", None))


def _spans_batch(node: onnx.NodeProto, constants: dict[str, onnx.TensorProto]) -> bool:
    if node.op_type.startswith(("DynamicQuantize", "QuantizeLinear", "DequantizeLinear", "QLinear")):
        return True
    if node.op_type in _SOFTMAXES:
        return any(attribute.name == "axis" and attribute.i == 0 for attribute in node.attribute)
    if not node.op_type.startswith("Reduce"):
        return False
    axes = [axis for attribute in node.attribute if attribute.name == "axes" for axis in attribute.ints]
    for name in constants.keys() & node.input[1:]:
        with suppress(ValueError, TypeError, KeyError):  # a damaged tensor is left for onnxruntime to report
            axes += numpy_helper.to_array(constants[name]).ravel().tolist()
    return not axes or 0 in axes


def _used_by(node: onnx.NodeProto) -> list[str]:
    """The names that a node reads. Its subgraphs may use, or output, any name of the enclosing graph."""
    names: list[str] = []
    for message in messages_in(node):
        if isinstance(message, onnx.NodeProto):
            names += message.input
        elif isinstance(message, onnx.GraphProto):
            names += (port.name for port in message.output)
    return names


def _called(graph: onnx.GraphProto, functions: Iterable[onnx.FunctionProto]) -> set[tuple[str, str]]:
    """The operators that the graph uses, itself or through local functions."""
    called: set[tuple[str, str]] = set()
    callers: list[Any] = list(graph.node)
    while callers:
        nodes = (message for caller in callers for message in messages_in(caller))
        new = {(node.domain, node.op_type) for node in nodes if isinstance(node, onnx.NodeProto)} - called
        callers = [function for function in functions if (function.domain, function.name) in new]
        called |= new
    return called


def _keep(field: Any, kept: list[bool]) -> None:
    for place in reversed(range(len(kept))):
        if not kept[place]:
            del field[place]


def _may_train(dropout: onnx.NodeProto, messages: list[Any], nodes: list[onnx.NodeProto]) -> bool:
    """Whether a Dropout may be in training mode: it has that flag, and the flag is not surely the constant false."""
    flag = dropout.input[2] if len(dropout.input) > 2 else ""
    if not flag:
        return False
    tensors = [m for m in messages if isinstance(m, onnx.TensorProto) and m.name == flag]
    for node in nodes:
        if flag in node.output:
            if not _is_constant_tensor(node):
                return True
            tensors.append(node.attribute[0].t)
    try:
        return not tensors or any(numpy_helper.to_array(tensor).any() for tensor in tensors)
    except (ValueError, TypeError, KeyError):
        return True
