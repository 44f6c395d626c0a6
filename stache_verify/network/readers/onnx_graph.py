"""Reading an ONNX graph, node by node. onnxruntime itself evaluates constants, reshapes and other rearrangements."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from stache_verify.kernel.arrays import Array
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.network.dependencies import needed_nodes
from stache_verify.network.readers.branches import is_computed, join
from stache_verify.network.readers.onnx_fusions import same_function
from stache_verify.network.readers.onnx_operators import FUSED, OPERATORS, OnnxCall
from stache_verify.network.readers.onnx_session import optimised, start_session
from stache_verify.network.readers.tensor import Tensor

_IR_VERSION = 9
_REARRANGING = (
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Concat", "Slice", "Split", "Gather"),
    *("GatherElements", "GatherND", "Expand", "Tile", "Pad", "SpaceToDepth", "DepthToSpace"),
)
_ON_CONSTANTS = ("Constant", "ConstantOfShape", "Range", "Mod", "Floor", "Log", "ReduceProd", *_REARRANGING, *OPERATORS)
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError)

_Steps = dict[tuple[str, ...], tuple[onnx.NodeProto, OnnxCall]]  # the file's nodes, by the names of their outputs


def read_graph(serialized: bytes, inputs: dict[str, Tensor | Array], output_name: str) -> Tensor:
    """Read one output, from inputs that are parts of the observation or constants.

    Raises Unreadable unless the file computes the same function with and without onnxruntime's optimiser.
    """
    model = onnx.load_model_from_string(serialized)
    opsets = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    if len(opsets) != 1 or opsets[0] < 7 or model.functions:
        raise Unreadable("it uses local functions, or an ONNX opset before 7")
    try:
        values, steps = _given(model.graph, inputs), {}
        for node in _needed(model.graph, output_name):
            call = _call(node, values, opsets[0])
            values |= _named(node, _apply(node, call))
            steps[tuple(node.output)] = (node, call)
        result = values[output_name]
    except _MALFORMED:
        raise Unreadable("its graph has a form that we do not know") from None
    if not isinstance(result, Tensor):
        raise Unreadable("its output is not computed from the observation by steps that we read")
    for graph in _optimised_graphs(serialized):
        with result.source.on_trial():
            rewritten = _given(graph, inputs)
            for node in _needed(graph, output_name):
                if not rewritten.keys() >= set(node.input):
                    raise Unreadable(f"onnxruntime's optimiser gives its {node.op_type} a value that we do not read")
                rewritten |= _as_stated(node, _call(node, rewritten, opsets[0]), steps, values)
        if rewritten.get(output_name) is not result:
            raise Unreadable("onnxruntime's optimiser replaces its output by another value")
    result.source.fused = True
    return result


def _optimised_graphs(serialized: bytes) -> list[onnx.GraphProto]:
    """The graph as onnxruntime optimises it, and also without the SkipLayerNorm fusion if that was applied.

    The bias that this fusion adds could hide a changed epsilon from the comparison.
    """
    try:
        graphs = [onnx.load_model_from_string(optimised(serialized)).graph]
        if any(node.op_type == "SkipLayerNormalization" for node in graphs[0].node):
            graphs.append(onnx.load_model_from_string(optimised(serialized, "SkipLayerNormFusion")).graph)
        return graphs
    except Exception as error:  # onnxruntime's errors have no common root
        raise Unreadable(f"onnxruntime cannot show what its optimiser makes of it ({error!s:.200})") from None


def _as_stated(node: onnx.NodeProto, call: OnnxCall, steps: _Steps, stated: dict[str, Any]) -> dict[str, Any]:
    """Read a node of the optimised graph. Where the file has a value of that name, require a match and use that one."""
    if (before := steps.get(tuple(node.output))) is not None and _is_unchanged(node, call, *before):
        return {name: stated[name] for name in node.output if name and name in stated}
    rewrites = f"onnxruntime's optimiser rewrites steps of it into a {node.op_type}"
    try:
        fused = FUSED.get(node.op_type)
        results = _named(node, [fused(call)] if fused else _apply(node, call))
    except (Unreadable, *_MALFORMED):
        raise Unreadable(f"{rewrites} that we do not read") from None
    for name, result in results.items():
        if isinstance(result, Tensor) and isinstance(stated.get(name), Tensor):
            if not same_function(stated[name], result):
                raise Unreadable(
                    f"{rewrites} that computes another function than the file states (export those steps as the "
                    "standard formula, or as one operator)"
                )
            results[name] = stated[name]
    return results


def _is_unchanged(node: onnx.NodeProto, call: OnnxCall, stated_node: onnx.NodeProto, stated_call: OnnxCall) -> bool:
    def same(a: Any, b: Any) -> bool:
        return a is b or (isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.array_equal(a, b))

    if (node.op_type, len(call.inputs)) != (stated_node.op_type, len(stated_call.inputs)) or node.domain:
        return False
    # The runtime writes out the attributes that the file leaves at their defaults.
    declared = onnx.defs.get_schema(node.op_type, call.opset).attributes.items()
    defaults = {name: helper.get_attribute_value(a.default_value) for name, a in declared if a.default_value.type}
    settings_agree = defaults | call.attributes == defaults | stated_call.attributes
    return settings_agree and all(map(same, call.inputs, stated_call.inputs))


def _given(graph: onnx.GraphProto, inputs: dict[str, Tensor | Array]) -> dict[str, Any]:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer} | {"": None, **inputs}


def _call(node: onnx.NodeProto, values: dict[str, Any], opset: int) -> OnnxCall:
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return OnnxCall([values[name] for name in node.input], attributes, opset)


def _named(node: onnx.NodeProto, results: list[Any]) -> dict[str, Any]:
    return {name: result for name, result in zip(node.output, results, strict=False) if name}


def _needed(graph: onnx.GraphProto, output_name: str) -> list[onnx.NodeProto]:
    return needed_nodes(graph.node, output_name, lambda node: node.input, lambda node: node.output)


def _apply(node: onnx.NodeProto, call: OnnxCall) -> list[Any]:
    """The node's outputs. For an operator that computes, only the first."""
    computed = any(map(is_computed, call.inputs))
    known = (*OPERATORS, *_REARRANGING) if computed else _ON_CONSTANTS
    if node.domain not in ("", "ai.onnx") or node.op_type not in known:
        raise Unreadable(f"it has the operator {node.op_type}")
    if not computed:
        return _run(node, call.inputs, call.opset)
    return _rearrange(node, call) if node.op_type in _REARRANGING else [OPERATORS[node.op_type](call)]


def _rearrange(node: onnx.NodeProto, call: OnnxCall) -> list[Tensor]:
    if node.op_type == "Pad":
        return [_pad(node, call)]
    moved = len(call.inputs) if node.op_type == "Concat" else 1
    others = [call.constant(position) for position in range(moved, len(call.inputs))]
    whole, stand_ins = join(call.inputs[:moved])
    return [whole.from_stand_in(changed) for changed in _run(node, [*stand_ins, *others], call.opset)]


def _pad(node: onnx.NodeProto, call: OnnxCall) -> Tensor:
    """Pad the stand-in with zeros: `join` gives the padding value the index 0."""
    value = call.constant(2, "value")
    whole, (_, stand_in) = join([np.asarray(0 if value is None else value.item(), np.float32), call.inputs[0]])
    settings = {name: setting for name, setting in call.attributes.items() if name != "value"}
    others = [call.constant(1), None, call.constant(3)][: len(call.inputs) - 1]
    with_zeros = helper.make_node("Pad", node.input, node.output, **settings)
    return whole.from_stand_in(_run(with_zeros, [stand_in, *others], call.opset)[0])


def _run(node: onnx.NodeProto, inputs: list[Array | None], opset: int) -> list[Array]:
    """Run one node in onnxruntime, so that our constants equal the runtime's to the last bit."""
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
