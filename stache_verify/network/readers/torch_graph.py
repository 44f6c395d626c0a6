"""Reading an exported torch program, node by node. torch itself evaluates constants and rearrangements."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from stache_verify.kernel.network.graph import Unreadable
from stache_verify.network.readers.branches import is_computed, join
from stache_verify.network.readers.tensor import Tensor
from stache_verify.network.readers.torch_nodes import Name, TorchGraph, TorchNode, function, names_in, resolve
from stache_verify.network.readers.torch_operators import COMPUTING, OPERATORS, operand

_LOOKS_ONLY = ("size", "sym_size", "_assert_tensor_metadata")
# Operators that only move or copy the values of their first argument.
_REARRANGING = """
    view unsafe_view reshape flatten unflatten squeeze unsqueeze permute transpose t numpy_T movedim expand repeat flip
    roll select slice narrow index index_select gather split split_with_sizes chunk unbind cat concat concatenate stack
    view_as reshape_as expand_as
""".split()  # noqa: SIM905
_SCATTERING = ("copy", "slice_scatter", "select_scatter")  # these move the values of their first two arguments
# For these operators, the argument from which only the shape and the type are taken.
_PATTERN = {
    **dict.fromkeys(("view_as", "reshape_as", "expand_as", "type_as", "to"), "other"),
    **dict.fromkeys(("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"), "self"),
}


def read_program_graph(program: TorchGraph, inputs: Sequence[Any], output: int) -> Tensor:
    """Read one output, from inputs that are parts of the observation or constants. Raises Unreadable."""
    if any(node.operation in ("item", "_local_scalar_dense") for node in program.nodes):
        raise Unreadable("it turns a tensor into a Python number")
    building = _writes_of_constants(program)
    needed = program.needed_for(output, forced=lambda node: node in building)
    _require_no_side_effects(program, program.outputs[output], building)
    constants = {name: constant.detach().clone() for name, constant in program.constants.items()}
    values: dict[str, Any] = {**constants, **dict(zip(program.inputs, inputs, strict=True))}
    try:
        used = {program.outputs[output].text, *(name for node in needed for name in node.operands)}
        for node in needed:
            _apply(node, values, used)
        result = values[program.outputs[output].text]
    except (ValueError, TypeError, LookupError, AttributeError, RuntimeError):
        raise Unreadable("its graph has a form that we do not know") from None
    if any(constant._version for constant in constants.values()):
        raise Unreadable("it changes its own weights or buffers in place")
    if not isinstance(result, Tensor):
        raise Unreadable("its output is not computed from the observation by steps that we read")
    return result


def _writes_of_constants(program: TorchGraph) -> set[TorchNode]:
    """The in-place steps on constants alone, as when `forward` fills in a tensor. We just run them, in order."""
    computed = set(program.inputs)
    for node in program.nodes:
        if computed.intersection(node.operands):
            computed.update(node.results)
    return {node for node in program.nodes if _written(node) and computed.isdisjoint(node.operands)}


def _written(node: TorchNode) -> list[int]:
    """The positions of the arguments into which a node writes."""
    if not node.target.startswith("aten."):
        return []
    declared = function(node.target)._schema.arguments
    written = [i for i, argument in enumerate(declared) if argument.alias_info and argument.alias_info.is_write]
    # Instance normalisation updates its running statistics without declaring it.
    updates = (node.positional | node.keywords).get("use_input_stats") and "running_mean" in node.positional
    return [*written, len(declared)] if updates else written


def _require_no_side_effects(program: TorchGraph, output: Name, building: set[TorchNode]) -> None:
    """Raise Unreadable unless each in-place step can be read as if it made a new tensor.

    Such a step also changes every view of its input. So the input and its views may otherwise be used only by earlier
    steps that made new tensors. The steps in `building` write only constants, and are exempt.
    """
    makers = {name: node for node in program.nodes for name in node.results}
    uses = Counter(name for node in program.nodes if node.operation not in _LOOKS_ONLY for name in node.operands)
    uses[output.text] += 1
    for node in program.nodes:
        if node.operation in COMPUTING and not _written(node):
            uses.subtract(node.operands)
        if not _written(node) or node in building:
            continue
        if _written(node) != [0] or isinstance(next(iter(node.positional.values()), None), list):
            raise Unreadable(f"its {node.operation} writes into another value than its first")
        name = next(iter(node.operands), None)
        for _ in range(len(program.nodes) + 1):
            if name is None:
                break
            if uses[name] > 1 or name in program.constants:
                raise Unreadable("it changes a value in place that is also used elsewhere")
            maker = makers.get(name)
            name = None if maker is None or maker.operation in COMPUTING else next(iter(maker.operands), None)


def _apply(node: TorchNode, values: dict[str, Any], used: set[str]) -> None:
    key = _PATTERN.get(node.operation, "")
    if isinstance(pattern := resolve(node.positional.get(key), values), Tensor):
        blank = torch.zeros(pattern.full_shape, dtype=getattr(torch, pattern.dtype))
        node = replace(node, positional=node.positional | {key: blank})
    if not any(is_computed(values[name]) for name in node.operands):
        node.apply(values)  # all its operands are constants, so torch can just run it
        return
    arguments = {name: resolve(value, values) for name, value in (node.positional | node.keywords).items()}
    if "input" in arguments:
        arguments["self"] = arguments["input"]
    operation, names = node.operation.strip("_"), node.results
    if node.target in ("aten.max.dim", "aten.min.dim"):  # two results: the values, and their indices
        for name, step in zip(names, (f"a{operation}", f"arg{operation}"), strict=True):
            if name in used:
                values[name] = OPERATORS[step](arguments)
    elif (operation in _REARRANGING and node.target != "aten.view.dtype") or node.operation in _SCATTERING:
        _rearrange(node, values)
    elif operation in OPERATORS:
        found = OPERATORS[operation](arguments)
        values |= zip(names, found, strict=True) if isinstance(found, list) else {names[0]: found}
    else:
        raise Unreadable(f"it has the operator {node.operation}")


def _rearrange(node: TorchNode, values: dict[str, Any]) -> None:
    moved = names_in([*node.positional.values()][: 2 if node.operation in _SCATTERING else 1])
    if any(is_computed(values[name]) for name in node.operands[len(moved) :]):
        raise Unreadable(f"its {node.operation} takes positions from the observation")
    whole, stand_ins = join([operand(values[name]) for name in moved])
    trial = values | dict(zip(moved, map(torch.from_numpy, stand_ins), strict=True))
    node.apply(trial)
    values |= {name: whole.from_stand_in(trial[name].numpy()) for name in node.results}
