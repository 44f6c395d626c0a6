"""Reading an ONNX graph, node by node. The runtime itself works out constants, and where rearranged values go."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from stache_verify.network.graph import Unreadable
from stache_verify.network.readers.branches import join
from stache_verify.network.readers.onnx_operators import OPERATORS, Call, is_computed
from stache_verify.network.readers.onnx_session import start_session
from stache_verify.network.readers.tensor import Tensor
from stache_verify.space.arrays import Array

_IR_VERSION = 9
_REARRANGING = (
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Concat", "Slice", "Split", "Gather"),
    *("GatherElements", "GatherND", "Expand", "Tile", "Pad", "SpaceToDepth", "DepthToSpace"),
)
_ON_CONSTANTS = ("Constant", "ConstantOfShape", "Range", "Mod", "Floor", "Log", "ReduceProd", *_REARRANGING, *OPERATORS)


def read_graph(serialized: bytes, inputs: dict[str, Tensor | Array], output_name: str) -> Tensor:
    """An input is a part of the observation, or a constant."""
    model = onnx.load_model_from_string(serialized)
    opsets = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    if len(opsets) != 1 or opsets[0] < 7 or model.functions:
        raise Unreadable("it uses local functions, or an ONNX opset before 7")
    try:
        values: dict[str, Any] = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        values |= {"": None, **inputs}
        for node in _needed(model.graph, output_name):
            attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            results = _apply(node, Call([values[name] for name in node.input], attributes, opsets[0]))
            values |= {name: result for name, result in zip(node.output, results, strict=False) if name}
        result = values[output_name]
    except (ValueError, TypeError, LookupError, AttributeError):
        raise Unreadable("its graph has a form that we do not know") from None
    if not isinstance(result, Tensor):
        raise Unreadable("its output is not computed from the observation by steps that we read")
    result.source.fused = True
    return result


def _needed(graph: onnx.GraphProto, output_name: str) -> list[onnx.NodeProto]:
    """The nodes that the output depends on, in order."""
    wanted, nodes = {output_name}, []
    for node in reversed(graph.node):
        if wanted.intersection(filter(None, node.output)):
            wanted.update(node.input)
            nodes.append(node)
    return nodes[::-1]


def _apply(node: onnx.NodeProto, call: Call) -> list[Any]:
    """Its outputs, or the first of them."""
    computed = any(map(is_computed, call.inputs))
    known = (*OPERATORS, *_REARRANGING) if computed else _ON_CONSTANTS
    if node.domain not in ("", "ai.onnx") or node.op_type not in known:
        raise Unreadable(f"it has the operator {node.op_type}")
    if not computed:
        return _run(node, call.inputs, call.opset)
    return _rearrange(node, call) if node.op_type in _REARRANGING else [OPERATORS[node.op_type](call)]


def _rearrange(node: onnx.NodeProto, call: Call) -> list[Tensor]:
    if node.op_type == "Pad":
        return [_pad(node, call)]
    moved = len(call.inputs) if node.op_type == "Concat" else 1
    others = [call.constant(position) for position in range(moved, len(call.inputs))]
    whole, stand_ins = join(call.inputs[:moved])
    return [whole.from_stand_in(changed) for changed in _run(node, [*stand_ins, *others], call.opset)]


def _pad(node: onnx.NodeProto, call: Call) -> Tensor:
    """The stand-in is padded with zeros, which stand for the value."""
    value = call.constant(2, "value")
    whole, (_, stand_in) = join([np.asarray(0 if value is None else value.item(), np.float32), call.inputs[0]])
    settings = {name: setting for name, setting in call.attributes.items() if name != "value"}
    others = [call.constant(1), None, call.constant(3)][: len(call.inputs) - 1]
    with_zeros = helper.make_node("Pad", node.input, node.output, **settings)
    return whole.from_stand_in(_run(with_zeros, [stand_in, *others], call.opset)[0])


def _run(node: onnx.NodeProto, inputs: list[Array | None], opset: int) -> list[Array]:
    """By the runtime itself, so that our constants are the same to the last bit."""
    if node.op_type == "Constant" and node.attribute[0].name == "value":
        return [numpy_helper.to_array(node.attribute[0].t)]
    if node.op_type == "Identity":
        return [np.asarray(inputs[0])]
    names = ["" if value is None else f"input {position}" for position, value in enumerate(inputs)]
    alone = helper.make_node(node.op_type, names, [f"output {position}" for position in range(len(node.output))])
    alone.attribute.extend(node.attribute)
    tensors = [
        numpy_helper.from_array(value, name) for name, value in zip(names, inputs, strict=True) if value is not None
    ]
    graph = helper.make_graph([alone], "step", [], [onnx.ValueInfoProto(name=name) for name in alone.output], tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=_IR_VERSION)
    try:
        return [np.asarray(result) for result in start_session(model.SerializeToString()).run(None, {})]
    except Exception:  # onnxruntime's errors have no common root
        raise Unreadable(f"its {node.op_type} cannot be computed alone") from None
