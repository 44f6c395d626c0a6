"""Whether a trace takes the steps that the module takes when it really runs.

`torch.export` runs `forward` on tensors without values, and code can take another path for those. So the module and
its trace each run on a real tensor, while every operator that depends on the input is written down as a term: the
operator and its arguments' terms, with constants by value. If the two outputs have the same term, they are the same
function, provided that Python never read a tensor's values on the way, since it could then branch on them.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from stache_verify.kernel.network.graph import Unreadable
from stache_verify.policies.digest import digest
from stache_verify.policies.formats.pytorch.program import Program

_SAME_VALUE = ("aten.detach.default", "aten.alias.default")
_SHOW_VALUES = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)
# Tensor methods that hand values to Python without going through an operator.
_EXITS = ("numpy", "tolist", "data_ptr", "storage", "untyped_storage", "__array__", "__dlpack__", "__repr__")


def require_same_steps(module: torch.nn.Module, program: Program, example: list[torch.Tensor]) -> None:
    """Raises Unreadable unless the module computes what the program's first output does, step for step."""
    real, shown = _record(copy.deepcopy(module), example)
    traced, expected = _record(lambda *tensors: program.run([*tensors], 0)[0], example)
    if real != traced or not shown <= expected:
        raise Unreadable("its trace does not act as the module does")


def _record(run: Callable[..., Any], example: list[torch.Tensor]) -> tuple[object, set[str]]:
    """Run, and return the output's term and the terms whose values Python got to see."""
    start = [tensor.clone() for tensor in example]
    steps = _Steps(start)
    with torch.no_grad(), _Exits(steps), steps:
        output = run(*start)
    return steps.term(output), steps.shown


class _Steps(TorchDispatchMode):
    def __init__(self, start: list[torch.Tensor]) -> None:
        super().__init__()
        self.shown: set[str] = set()
        # Each tensor's term, by the tensor's id. The tensor is held too, which stops its id from being reused.
        self._terms = {id(tensor): (f"input {place}", tensor) for place, tensor in enumerate(start)}
        # For each storage that depends on the input, the steps that wrote into it, through any view.
        self._writes: dict[int, list[str]] = {_memory(tensor): [] for tensor in start}

    def follows_input(self, value: Any) -> bool:
        if isinstance(value, list | tuple):
            return any(map(self.follows_input, value))
        return isinstance(value, torch.Tensor) and _memory(value) in self._writes

    def term(self, value: Any) -> object:
        if isinstance(value, list | tuple):
            return [self.term(item) for item in value]
        if not isinstance(value, torch.Tensor):
            return repr(value)
        if id(value) in self._terms:
            return digest(self._terms[id(value)][0], self._writes[_memory(value)])
        return digest(str(value.dtype), value.detach().double().numpy(), self._writes.get(_memory(value), []))

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            if not self.follows_input([args, [*kwargs.values()]]):
                return operator(*args, **kwargs)
            step = digest(str(operator), self.term(args), self.term(sorted(kwargs.items())))
            result = operator(*args, **kwargs)
            if any(tag in operator.tags for tag in _SHOW_VALUES):
                self.shown.add(step)
            for position, made in enumerate(result if isinstance(result, list | tuple) else [result]):
                if isinstance(made, torch.Tensor):
                    writes = self._writes.setdefault(_memory(made), [])
                    if operator._schema.is_mutable:
                        writes.append(step)
                    same = str(operator) in _SAME_VALUE and id(args[0]) in self._terms
                    self._terms[id(made)] = (self._terms[id(args[0])][0] if same else f"{step}:{position}", made)
            return result


class _Exits(TorchFunctionMode):
    def __init__(self, steps: _Steps) -> None:
        super().__init__()
        self.steps = steps

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in _EXITS and self.steps.follows_input(args):
            self.steps.shown.add(function.__name__)
        return function(*args, **kwargs or {})


def _memory(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
