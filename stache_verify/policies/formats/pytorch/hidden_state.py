"""Detecting hidden state in a live torch module: anything that changes between calls, besides its known memory.

Tracing the module would record such state as a constant, so the graph would differ from the policy.
"""

import copy
import functools
import random
import types
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from stache_verify.kernel.arrays import Array
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.policies.formats.patches import LIBRARIES, class_name
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.observation import Observations

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)
_OUTSIDE = (*LIBRARIES, "builtins.", "logging.", "numpy.", "stache_verify.")  # code whose variables are not searched


def require_stateless(module: torch.nn.Module, example: list[torch.Tensor]) -> None:
    """Raises Unreadable if a call changes anything that the module can reach, even to an equal tensor."""
    spare = copy.deepcopy(module)
    held = list(_reachable(spare))  # kept alive, so that no new object takes an old one's identity
    if any(isinstance(thing, _GENERATORS) for thing in held):
        raise Unreadable("it holds a random number generator")
    before = _state(held)
    with torch.no_grad():
        spare(*(tensor.clone() for tensor in example))
    if _state(list(_reachable(spare))) != before:
        raise Unreadable("its `forward` draws random numbers or keeps a state")


def refuse_history(answer: Callable[[Observations], Array | None], probes: Sequence[Observations]) -> None:
    """Raise PolicyError if the answers depend on the order of the probes. Other state, such as a counter, is fine."""
    forwards = [answer(probe) for probe in probes]
    backwards = [answer(probe) for probe in reversed(probes)]
    for first, second in zip(forwards, reversed(backwards), strict=True):
        if first is None or second is None or first.dtype.kind not in "biuf":
            continue
        if first.shape != second.shape or not np.allclose(first, second, rtol=1e-5, atol=1e-6, equal_nan=True):
            raise PolicyError(
                "The module is not deterministic: it gave two outputs for one observation, so it remembers earlier "
                "ones or draws random numbers. Make it take its best action, and keep any memory in buffers "
                "(register_buffer) that hold its first values."
            )


def fingerprint(tensor: torch.Tensor) -> tuple[int, bytes]:
    """torch's count of writes to the tensor, and also its values, since a write through `.data` is not counted."""
    # Turn torch's modes off, so that these steps are not recorded in a trace that is being made.
    with torch.utils._python_dispatch._disable_current_modes(), torch._C.DisableTorchFunction():
        return 0 if tensor.is_inference() else tensor._version, tensor.detach().double().numpy().tobytes()


def _state(things: Sequence[object]) -> list[object]:
    """The state of the global random number generators, and the `_mark` of each of these objects."""
    numpy_state: Any = np.random.get_state()
    shared = [random.getstate(), numpy_state[1].tobytes(), numpy_state[2], torch.get_rng_state().numpy().tobytes()]
    return [*shared, *map(_mark, things)]


def _mark(thing: object) -> object:
    """A fingerprint that changes when the object is replaced or written to. Its parts are fingerprinted separately."""
    if isinstance(thing, torch.Tensor):
        return id(thing), thing.data_ptr(), hash(fingerprint(thing))
    if isinstance(thing, np.ndarray | bytearray):
        return id(thing), hash(np.asarray(thing).tobytes())
    if isinstance(thing, int | float | str | bytes | np.generic):
        return repr(thing)
    if isinstance(thing, Iterator):  # such as itertools.count, whose position cannot be seen
        raise Unreadable("it holds an iterator, which keeps a state")
    return id(thing)


def _reachable(root: object) -> Iterator[object]:
    waiting, seen = [root], set()
    while waiting:
        thing = waiting.pop()
        yield thing
        if id(thing) not in seen:
            seen.add(id(thing))
            waiting.extend(_parts(thing))


def _parts(thing: Any) -> list[object]:
    """The objects that `thing` refers to: entries, attributes and, in the user's code, class and function variables."""
    if isinstance(thing, types.FunctionType):
        return _variables(thing)
    if isinstance(thing, torch.jit.ScriptModule):  # `scripts.require_traceable` looks for any other state in its code
        return [*thing.parameters(), *thing.buffers()]
    if isinstance(thing, types.MethodType):
        return [thing.__self__, thing.__func__]
    if isinstance(thing, functools.partial):
        return [thing.func, *thing.args, *thing.keywords.values()]
    if isinstance(thing, type):
        own = [base for base in thing.__mro__ if not class_name(base).startswith(_OUTSIDE)]
        return [value for base in own for name, value in vars(base).items() if name != "__slotnames__"]
    parts: list[object] = []
    if isinstance(thing, dict):
        parts = [*thing, *thing.values()]
    elif isinstance(thing, list | tuple | set | frozenset | deque):
        parts = [*thing]
    if isinstance(thing, types.ModuleType) or class_name(type(thing)).startswith(("builtins.", "logging.")):
        return parts
    slots = [name for name, slot in vars(type(thing)).items() if isinstance(slot, types.MemberDescriptorType)]
    return [*parts, type(thing), *getattr(thing, "__dict__", {}).values(), *(getattr(thing, n, None) for n in slots)]


def _variables(function: types.FunctionType) -> list[object]:
    if f"{function.__globals__.get('__name__')}.".startswith(_OUTSIDE):
        return []
    named = [function.__globals__.get(name) for name in function.__code__.co_names]
    closed = [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    return [*named, *closed, *(function.__defaults__ or ()), *vars(function).values()]
