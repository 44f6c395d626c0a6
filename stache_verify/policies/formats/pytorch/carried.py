"""The memory of a live torch module: arguments whose next values it returns, and buffers that its `forward` changes.

A module declares neither, so both are found by calling a copy of it.
"""

import copy
import inspect
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from stache_verify.policies.formats.memory_ports import MemoryPorts, Pairs, Slot, pair_up
from stache_verify.policies.formats.pytorch.hidden_state import fingerprint
from stache_verify.policies.formats.pytorch.outputs import OutputError, chosen_output, named_outputs
from stache_verify.policies.formats.pytorch.scripts import attribute_names, parameters_of

_STATE_NAMES = re.compile(r"(\A|_)(h|c|hxs?|cx|hc|mem|carry)\d*(_|\Z)|hidden|state|memory|rnn|lstm|gru")
_POISONS = (float("nan"), 1, 2**24, -(2**24))  # values put in a buffer, to see whether the output depends on it


@dataclass(frozen=True, eq=False)
class ModuleMemory(MemoryPorts):
    """The first slots are arguments of `forward`. The others are buffers or tensor attributes, named by their paths."""

    arguments: int
    packed: bool  # whether the arguments go together as one tuple
    constants: tuple[str, ...]  # the paths of the module's other buffers and tensor attributes

    def step(self, module: nn.Module, choice: str | int | None, observations: Any, states: Sequence[Any]) -> list[Any]:
        """The chosen output and the next states. The module is left as it was."""
        passed, paths = self.slots[: self.arguments], [slot.name for slot in self.slots[self.arguments :]]
        own, marks = [_get(module, path) for path in paths], _marks(module, self.constants)
        try:
            _put(module, paths, [state.clone() for state in states[self.arguments :]])
            result = module(observations, *_grouped(states[: self.arguments], self.packed))
            kept = [_get(module, path) for path in paths]
        finally:
            _put(module, paths, own)
        if changed := _changed(module, marks):
            raise OutputError(
                f"The module changes {changed[0]} only at some steps, so that was not taken for memory. "
                "Assign to it at every step, as with torch.where."
            )
        outputs, leaves = named_outputs(result), _leaves(result)
        paired = {slot.output.partition(".")[0] for slot in passed}
        others = {name: value for name, value in outputs.items() if name not in paired}
        answer = chosen_output(others if choice is None and len(others) == 1 else outputs, choice)
        return [answer, *(leaves[slot.output] for slot in passed), *kept]


def find_memory(
    module: nn.Module, probes: Sequence[Any], choice: str | int | None, given: Pairs | None
) -> ModuleMemory | None:
    """The module's memory. None if it has none, or does not run on the `probes`, which are single observations."""
    with torch.no_grad():
        slots, states, packed = _state_arguments(module, probes[-1], choice, given)
        arguments, paths = len(slots), _tensor_paths(module)
        calls = [(probe, *_grouped(states, packed)) for probe in probes]
        _refuse_other_state(module, calls[-1], choice)
        kept = _kept_tensors(module, paths, calls, even_if_unused=bool(slots))
    slots += [_slot(path, path, _get(module, path)) for path in kept]
    if not slots:
        return None
    first = [tensor.detach().double().numpy().ravel() for tensor in (*states, *(_get(module, path) for path in kept))]
    constants = tuple(path for path in paths if path not in kept)
    return ModuleMemory(tuple(slots), np.concatenate(first), arguments, packed, constants)


def _state_arguments(
    module: nn.Module, probe: Any, choice: str | int | None, given: Pairs | None
) -> tuple[list[Slot], list[torch.Tensor], bool]:
    """The arguments that are memory: their slots, their first values, and whether they go in as one tuple.

    Their shapes are not declared, so we take the first of the `_guesses` with which the module runs.
    """
    parameters = parameters_of(module)[1:]
    required = sum(default is inspect.Parameter.empty for _, default in parameters)
    names = [name for name, _ in itertools.takewhile(lambda parameter: _may_be_state(parameter[1]), parameters)]
    if not names:
        return [], [], False
    spare, chosen = copy.deepcopy(module), None if choice is None else str(choice)
    bare = _called(spare, (probe, *[None] * required))
    for states in _guesses(spare, bare, max(required, 1)):
        for packed in (False, True)[len(states) > len(names) :]:
            if (outputs := _called(spare, (probe, *_grouped(states, packed)))) is None:
                continue
            called = [f"{names[0]}.{place}" for place in range(len(states))] if packed else names
            inputs = dict(zip(called, states, strict=False))
            pairs = pair_up(_shapes(inputs), _shapes(outputs), given, len(outputs) - 1, chosen)
            if len(pairs) == len(states) and _feeds_back(module, probe, inputs, packed, pairs, required):
                return [_slot(name, pairs[name], state) for name, state in inputs.items()], states, packed
    return [], [], False


def _may_be_state(default: Any) -> bool:
    return default is None or default is inspect.Parameter.empty


def _refuse_other_state(module: nn.Module, call: tuple[Any, ...], choice: str | int | None) -> None:
    """Refuse a module with a memory argument that this call does not pass. That memory would be reset at every step.

    An argument is suspected if its name suggests memory, or if the module has recurrent layers and the call passes no
    state at all. It is memory if passing an output back through it changes the module's results.
    """
    recurrent = len(call) == 1 and any("weight_hh" in name for name, _ in module.named_parameters())
    nones = {name: None for name, default in parameters_of(module)[len(call) :] if _may_be_state(default)}
    if not (names := [name for name in nones if recurrent or _STATE_NAMES.search(name)]):
        return
    spare = copy.deepcopy(module)
    try:
        results = [copy.deepcopy(spare(*copy.deepcopy(call), **nones)) for _ in range(2)]
    except Exception:  # the user's code. It needs its state, or takes the observation in another way
        return
    bare, again = map(_leaves, results)
    # `steady` leaves out the outputs that are drawn at random.
    steady = {name: tensor for name, tensor in bare.items() if _same({name: tensor}, again)}
    outputs = enumerate(named_outputs(results[0]).items())
    others = [value for place, (name, value) in outputs if str(choice or 0) not in (name, str(place))]
    for name, state in itertools.product(names, [*others, tuple(others)] if others else []):
        if (fed := _called(spare, call, nones | {name: state})) is not None and not _same(steady, fed):
            raise OutputError(
                f"The module's argument {name} is memory, but in a form that cannot be carried. Take it right after "
                "the observation, as a tensor or a tuple of tensors, with zeros at an episode's start. Or keep it in "
                "buffers (register_buffer) that hold its first values."
            )


def _guesses(module: nn.Module, bare: dict[str, Any] | None, count: int) -> Iterator[list[torch.Tensor]]:
    """Guesses at the state arguments, as lists of zero tensors.

    If the module ran without a state, `bare` has its outputs, and each guess has the shapes of some consecutive ones.
    Otherwise the guesses take the shapes of its recurrent layers' states, and then the widths of its weights.
    """
    if bare is not None:
        outputs = [torch.zeros_like(value) for value in bare.values()]
        spans = ((start, end) for end in range(len(outputs), 0, -1) for start in range(end))
        yield from (outputs[start:end] for start, end in spans if end - start < len(outputs))
        return
    weights = {name: value for name, value in module.named_parameters() if value.ndim == 2}
    zeros = next(iter(weights.values()), torch.zeros(1)).new_zeros
    layers: list[torch.Tensor] = []
    for name, weight in weights.items():
        if name.endswith(("weight_hh", "weight_hh_l0")):
            depth = [sum(re.fullmatch(rf"{re.escape(name[:-1])}\d+", other) is not None for other in weights)]
            has_cell = len(weight) >= 4 * weight.shape[1]  # an LSTM has four gates
            widths = [weight.shape[1], len(weight) // 4][: 1 + has_cell]
            layers += [zeros(*depth * name.endswith("l0"), 1, width) for width in widths]
    yield from (layers[:end] for end in range(len(layers), 0, -1))
    for width in sorted({size for weight in weights.values() for size in weight.shape}, reverse=True):
        yield from ([zeros(*ones, width) for _ in range(count)] for ones in ((1,), (1, 1), ()))


def _feeds_back(
    module: nn.Module, probe: Any, inputs: dict[str, torch.Tensor], packed: bool, pairs: Pairs, required: int
) -> bool:
    """Whether the arguments are memory: they change the paired outputs, and None, if it is allowed, acts as zeros."""
    zeros, ones = (_grouped([state + value for state in inputs.values()], packed) for value in (0, 1))
    calls = ((probe, *states) for states in ([None] * required, zeros, ones))
    bare, at_zero, at_one = (_called(copy.deepcopy(module), call) or {} for call in calls)
    if not at_one or _same({output: at_zero[output] for output in pairs.values()}, at_one):
        return False
    return _same(dict(zip(at_zero, bare.values(), strict=False)), at_zero, tolerance=1e-5)


def _kept_tensors(module: nn.Module, paths: list[str], calls: list[tuple[Any, ...]], even_if_unused: bool) -> list[str]:
    """The paths of the tensors that the calls change; none if no output depends on any, as with a call counter."""
    spare = copy.deepcopy(module) if paths else module
    marks = _marks(spare, paths)
    calls = [call for call in calls if paths and _called(spare, call) is not None]
    changed = _changed(spare, marks)

    def outputs(call: tuple[Any, ...], poison: float) -> dict[str, Any]:
        _put(spare, changed, [torch.tensor(poison).to(own := _get(module, path)) + own for path in changed])
        return _called(spare, call) or {}

    trials = ((call, poison) for call in calls if changed for poison in _POISONS)
    used = even_if_unused or any(not _same(outputs(call, 0), outputs(call, poison)) for call, poison in trials)
    return changed if used else []


def _called(
    module: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any] | None = None
) -> dict[str, Any] | None:
    """The tensors that the module returns, by name. None if it raises."""
    try:
        return copy.deepcopy(_leaves(module(*copy.deepcopy(arguments), **copy.deepcopy(keywords or {}))))
    except Exception:  # the user's code, on arguments that are only guesses
        return None


def _leaves(result: Any) -> dict[str, torch.Tensor]:
    """The tensors among the outputs. The two in the second output of `action, (h, c)` are called 1.0 and 1.1."""
    found: dict[str, torch.Tensor] = {}
    for name, value in named_outputs(result).items():
        if isinstance(value, tuple | list | dict):
            found |= {f"{name}.{inner}": tensor for inner, tensor in _leaves(value).items()}
        elif torch.is_tensor(value):
            found[name] = value
    return found


def _shapes(tensors: dict[str, torch.Tensor]) -> dict[str, Any]:
    return {name: tuple(tensor.shape) for name, tensor in tensors.items()}


def _same(some: dict[str, Any], others: dict[str, Any], tolerance: float = 0) -> bool:
    """Whether each of `some` tensors equals the one of the same name in `others`, within the tolerance."""
    return _shapes(some).items() <= _shapes(others).items() and all(
        torch.allclose(tensor.double(), others[name].double(), tolerance, tolerance, equal_nan=True)
        for name, tensor in some.items()
    )


def _grouped(states: Sequence[Any], packed: bool) -> tuple[Any, ...]:
    return (tuple(states),) if packed else tuple(states)


def _slot(name: str, output: str, first: torch.Tensor) -> Slot:
    """A slot whose batch axis is guessed to be the last but one, as in torch's layers. If wrong, rows run alone."""
    shape = tuple(None if (axis, size) == (first.ndim - 2, 1) else size for axis, size in enumerate(first.shape))
    return Slot(name, output, shape, str(first.dtype).removeprefix("torch."))


def _tensor_paths(module: nn.Module) -> list[str]:
    """The paths of its buffers, and of the tensors that it holds as plain attributes."""
    parts = [(f"{prefix}." * bool(prefix), part) for prefix, part in module.named_modules()]
    named = [(prefix + name, getattr(part, name, None)) for prefix, part in parts for name in attribute_names(part)]
    weights = dict(module.named_parameters(remove_duplicate=False))
    return [path for path, value in named if torch.is_tensor(value) and value.numel() and path not in weights]


def _get(module: nn.Module, path: str) -> Any:
    return getattr(*_owner(module, path))


def _put(module: nn.Module, paths: Sequence[str], values: Sequence[Any]) -> None:
    for path, value in zip(paths, values, strict=True):
        setattr(*_owner(module, path), value)


def _owner(module: nn.Module, path: str) -> tuple[nn.Module, str]:
    *parents, name = path.split(".")
    for parent in parents:
        module = getattr(module, parent)
    return module, name


def _marks(module: nn.Module, paths: Sequence[str]) -> dict[str, Any]:
    """For each path, its tensor and that tensor's fingerprint."""
    return {path: (tensor := _get(module, path), fingerprint(tensor)) for path in paths}


def _changed(module: nn.Module, marks: dict[str, Any]) -> list[str]:
    """The paths whose tensors have been replaced or written to since `_marks`."""
    return [path for path, (old, mark) in marks.items() if _get(module, path) is not old or fingerprint(old) != mark]
