"""Reading an ONNX graph, node by node. onnxruntime itself evaluates constants, reshapes and other rearrangements."""

from dataclasses import replace
from functools import cache, partial
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from stache_verify.kernel.arrays import Array
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.network.dependencies import needed_nodes
from stache_verify.network.readers import onnx_float16 as float16
from stache_verify.network.readers.branches import is_computed, join
from stache_verify.network.readers.onnx_fusions import same_function
from stache_verify.network.readers.onnx_operators import FUSED, OPERATORS, OnnxCall, cast_type
from stache_verify.network.readers.onnx_quantised import QUANTISED, Codes, grid_of, on_codes, on_reals
from stache_verify.network.readers.onnx_session import MICROSOFT, optimised, run_alone
from stache_verify.network.readers.recurrent import ONNX_RECURRENT, read_onnx_layer
from stache_verify.network.readers.softmax import probabilities
from stache_verify.network.readers.tensor import Tensor

_WIDENED = "InsertedPrecisionFreeCast_"  # onnxruntime's prefix for the name of a float16 value that it holds in float32
_REARRANGING = (
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Concat", "Slice", "Split", "Gather"),
    *("GatherElements", "GatherND", "Expand", "Tile", "Pad", "SpaceToDepth", "DepthToSpace"),
)
_ON_CONSTANTS = ("Constant", "ConstantOfShape", "Range", "Mod", "Floor", "Log", "ReduceProd", *_REARRANGING, *OPERATORS)
_DYNAMIC = (
    "it is quantised dynamically, so it is only queried, one state at a time "
    "(for bounds, use quantize_static, with activations and weights of the same number of bits)"
)
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError)

_Steps = dict[tuple[str, ...], tuple[onnx.NodeProto, OnnxCall]]  # the file's nodes, by the names of their outputs


def read_graph(serialized: bytes, inputs: dict[str, Tensor | Array], output_name: str) -> Tensor:
    """Read one output, from inputs that are parts of the observation or constants.

    Raises Unreadable unless the file computes the same function with and without onnxruntime's optimiser.
    """
    model = onnx.load_model_from_string(serialized)
    opsets = [*{entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")}]
    if len(opsets) != 1 or opsets[0] < 7 or model.functions:
        raise Unreadable("it uses local functions, or an ONNX opset before 7")
    graphs = cache(partial(_optimised_graphs, serialized))
    half_sums = _has_half_layer(model.graph) and _has_half_layer(graphs()[0])
    try:
        values, steps = _given(model.graph, inputs), {}
        for node in _needed(model.graph, output_name):
            call = _call(node, values, opsets[0])
            values |= _named(node, _apply(node, call, half_sums=half_sums))
            steps[tuple(node.output)] = (node, call)
        result = values[output_name]
    except _MALFORMED:
        raise Unreadable("its graph has a form that we do not know") from None
    if not isinstance(result, Tensor):
        raise Unreadable("its output is not computed from the observation by steps that we read")
    for graph in graphs():
        with result.source.on_trial():
            rewritten = _given(graph, inputs)
            for node in _needed(graph, output_name):
                if not rewritten.keys() >= set(node.input):
                    raise Unreadable(f"onnxruntime's optimiser gives its {node.op_type} a value that we do not read")
                rewritten |= _as_stated(node, _call(node, rewritten, opsets[0]), steps, values, half_sums)
        if rewritten.get(output_name) is not result:
            raise Unreadable("onnxruntime's optimiser replaces its output by another value")
    result.source.fused = True
    return float16.as_output(result, half_sums)


def _has_half_layer(graph: onnx.GraphProto) -> bool:
    """Whether a layer has float16 weights. If one still has them after the optimiser, it may sum in float16."""
    halves = {tensor.name for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT16}
    return any(node.op_type in float16.SUMS and not halves.isdisjoint(node.input) for node in graph.node)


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


def _as_stated(
    node: onnx.NodeProto, call: OnnxCall, steps: _Steps, stated: dict[str, Any], half_sums: bool
) -> dict[str, Any]:
    """Read a node of the optimised graph, and return its outputs by name.

    If the file's graph has a value of the same name (in `stated`), the two must agree, and the file's is returned.
    """
    unchanged = (before := steps.get(tuple(node.output))) is not None and _is_unchanged(node, call, *before)
    known = node.op_type in _REARRANGING or float16.has_known_kernel(node.op_type)
    allowed_for = known or (unchanged and half_sums and node.op_type in float16.SUMS)
    if not allowed_for and any(map(float16.is_half, filter(is_computed, call.inputs))):
        raise Unreadable(f"onnxruntime runs its {node.op_type} in float16, with roundings that we do not know")
    if unchanged:
        return {name: stated[name] for name in node.output if name and name in stated}
    rewrites = f"onnxruntime's optimiser rewrites steps of it into a {node.op_type}"
    # "_inlfunc_" marks the steps into which onnxruntime expands an operator. They may compute on a softmax's values.
    if "_inlfunc_" in node.output[0]:
        call = replace(call, inputs=[_written_out(value) for value in call.inputs])
    try:
        results = _named(node, _apply(node, call, fused=True))
    except Unreadable as reason:
        explained = node.op_type in (*QUANTISED, "MatMulNBits")
        raise Unreadable(f"{rewrites}, and then {reason}" if explained else f"{rewrites} that we do not read") from None
    except _MALFORMED:
        raise Unreadable(f"{rewrites} that we do not read") from None
    for name, result in results.items():
        own = stated.get(name.removeprefix(_WIDENED))
        if isinstance(result, Codes):
            results[name] = replace(result, real=_stated_rounding(result.real, stated) or result.real)
        elif isinstance(result, Tensor) and isinstance(own, Tensor):
            own = replace(own, dtype="float32") if name.startswith(_WIDENED) else own
            same = same_function(own if result.softmax else _written_out(own), result)
            results[name] = own if same else _stated_rounding(result, stated)
            if results[name] is None:
                raise Unreadable(
                    f"{rewrites} that computes another function than the file states (export those steps as the "
                    "standard formula, or as one operator)"
                )
        elif isinstance(result, Tensor) and float16.is_half(result):
            raise Unreadable(f"{rewrites} that rounds to float16 where the file does not")
    return results


def _written_out(value: Any) -> Any:
    """The value, with a final softmax turned from a flag into steps of the graph."""
    return probabilities(value) if isinstance(value, Tensor) and value.softmax and not value.chosen else value


def _stated_rounding(tensor: Tensor, stated: dict[str, Any]) -> Tensor | None:
    """The file's quantised value that equals `tensor`, or None. The optimiser renames and moves such values."""
    grid = grid_of(tensor.nodes)
    alike = (own.real for own in stated.values() if isinstance(own, Codes) and own.grid == grid)
    return next((own for own in alike if same_function(own, tensor)), None)


def _is_unchanged(node: onnx.NodeProto, call: OnnxCall, stated_node: onnx.NodeProto, stated_call: OnnxCall) -> bool:
    """Whether a node of the optimised graph has the operator, settings and inputs of the file's node."""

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
    """The nodes that the output depends on, in topological order.

    The file's own order will not do, since onnxruntime's float16 converter lists its casts last.
    """
    nodes = needed_nodes(graph.node, output_name, lambda node: node.input, lambda node: node.output)
    makers = {name: place for place, node in enumerate(nodes) for name in filter(None, node.output)}
    reads = {place: [makers[name] for name in node.input if name in makers] for place, node in enumerate(nodes)}
    return [nodes[place] for place in TopologicalSorter(reads).static_order()]


def _apply(node: onnx.NodeProto, call: OnnxCall, fused: bool = False, half_sums: bool = False) -> list[Any]:
    """Read one node, and return its outputs. Of most arithmetic operators, only the first output is read.

    `fused` also allows the fused operators that onnxruntime's optimiser introduces.
    """
    operator, plain = node.op_type, partial(_in_float32, node, fused=fused)
    if operator.startswith(("DynamicQuantize", "MatMulNBits")):
        raise Unreadable(_DYNAMIC)
    if operator in QUANTISED and node.domain in ("", "ai.onnx", MICROSOFT):
        return [QUANTISED[operator](call)]
    if any(isinstance(value, Codes) for value in call.inputs):
        return on_codes(operator, call, plain, operator in _REARRANGING)
    if operator in ("Cast", "CastLike") and isinstance(tensor := call.inputs[0], Tensor):
        if "float16" in (tensor.dtype, dtype := cast_type(call)):
            return [float16.cast(tensor, dtype, half_sums)]
    elif any(map(float16.is_half, filter(is_computed, call.inputs[: 1 if operator == "CastLike" else None]))):
        if operator in ONNX_RECURRENT:
            raise Unreadable(f"its {operator} is in float16")
        return float16.in_float16(operator, call, plain, operator in _REARRANGING, half_sums)
    return on_reals(operator, call, plain)


def _in_float32(node: onnx.NodeProto, call: OnnxCall, fused: bool) -> list[Any]:
    computed = any(map(is_computed, call.inputs))
    if computed and fused and node.op_type in FUSED:
        return [FUSED[node.op_type](call)]
    if computed and node.domain in ("", "ai.onnx") and node.op_type in ONNX_RECURRENT:
        return read_onnx_layer(node.op_type, call)
    known = (*OPERATORS, *_REARRANGING) if computed else _ON_CONSTANTS
    if node.domain not in ("", "ai.onnx") or node.op_type not in known:
        raise Unreadable(f"it has the operator {node.op_type}")
    if not computed:
        return _constants(node, call)
    return _rearrange(node, call) if node.op_type in _REARRANGING else [OPERATORS[node.op_type](call)]


def _constants(node: onnx.NodeProto, call: OnnxCall) -> list[Array]:
    results = run_alone(node, call.inputs, call.opset)
    if float16.is_half(results[0]) and node.op_type in OPERATORS:
        wide = [value.astype(np.float32) if float16.is_half(value) else value for value in call.inputs]
        unrounded = wide if "Cast" in node.op_type else run_alone(node, wide, call.opset)
        if not np.array_equal(results[0], unrounded[0]):
            raise Unreadable(f"its {node.op_type} computes a float16 constant, which the runtime may round or not")
    return results


def _rearrange(node: onnx.NodeProto, call: OnnxCall) -> list[Tensor]:
    if node.op_type == "Pad":
        return [_pad(node, call)]
    moved = len(call.inputs) if node.op_type == "Concat" else 1
    others = [call.constant(position) for position in range(moved, len(call.inputs))]
    whole, stand_ins = join(call.inputs[:moved])
    return [whole.from_stand_in(changed) for changed in run_alone(node, [*stand_ins, *others], call.opset)]


def _pad(node: onnx.NodeProto, call: OnnxCall) -> Tensor:
    """Read a Pad by padding an array of the entries' indices with zeros. `join` gives the padding value the index 0."""
    value = call.constant(2, "value")
    whole, (_, stand_in) = join([np.asarray(0 if value is None else value.item(), np.float32), call.inputs[0]])
    settings = {name: setting for name, setting in call.attributes.items() if name != "value"}
    others = [call.constant(1), None, call.constant(3)][: len(call.inputs) - 1]
    with_zeros = helper.make_node("Pad", node.input, node.output, **settings)
    return whole.from_stand_in(run_alone(with_zeros, [stand_in, *others], call.opset)[0])
