"""The nodes of an exported torch program, each of which can only name one of torch's own numerical operators."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from stache_verify.network.dependencies import needed_nodes
from stache_verify.runtime.errors import PolicyError

WAY_ROUND = "Load it in a Python file of your own and give a function as file.py:name, or export it to ONNX."

_ON_SIZES = ("add", "sub", "mul", "floordiv", "mod", "neg", "eq", "ne", "lt", "le", "gt", "ge")
# Operators that a file may run, besides those that torch tags as core, pointwise or a reduction. All only use tensors.
_LISTED = """
    linear matmul einsum conv1d conv2d conv3d max_pool1d max_pool2d avg_pool1d avg_pool2d adaptive_avg_pool2d
    adaptive_max_pool2d pad embedding one_hot layer_norm group_norm batch_norm rms_norm dropout feature_dropout
    alpha_dropout scaled_dot_product_attention softmax log_softmax logsumexp max min argmax argmin sum mean std var
    norm prelu log_sigmoid hardswish glu relu relu6 tanh sigmoid leaky_relu elu silu hardtanh clamp clip add sub mul
    div flatten unflatten view reshape view_as reshape_as squeeze unsqueeze permute transpose t numpy_T movedim
    expand expand_as contiguous clone copy detach alias lift_fresh_copy to type_as cat concat concatenate stack
    split split_with_sizes chunk unbind select slice narrow index index_put index_select gather where masked_fill
    fill broadcast_tensors arange zeros ones full zeros_like ones_like full_like new_zeros new_ones new_full eye
    __and__ __or__ __invert__ floor_divide item _unsafe_view _assert_async _assert_scalar _assert_tensor_metadata
    max_pool3d max_pool1d_with_indices adaptive_max_pool1d adaptive_max_pool3d adaptive_avg_pool3d _convolution _stack
    addmm rsub abs gelu mish roll linspace logspace diag diag_embed tril triu outer zero repeat_interleave
    lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell size
"""
_OPERATORS = frozenset(_LISTED.split())


@dataclass(frozen=True)
class Name:
    """An argument that is the result of an earlier node, a weight, or an input. Its `repr` is in an export's hash."""

    text: str


@dataclass(frozen=True, eq=False)
class TorchNode:
    target: str  # such as "aten.linear.default"
    positional: dict[str, Any]
    keywords: dict[str, Any]
    outputs: list[Any]  # a Name, or a list of them

    @property
    def operation(self) -> str:
        return self.target.split(".")[1]

    @property
    def operands(self) -> list[str]:
        return names_in([*self.positional.values(), *self.keywords.values()])

    @property
    def results(self) -> list[str]:
        return names_in(self.outputs)

    def apply(self, values: dict[str, Any]) -> None:
        keywords = {name: resolve(value, values) for name, value in self.keywords.items()}
        result = function(self.target)(*(resolve(value, values) for value in self.positional.values()), **keywords)
        _assign(self.outputs[0] if len(self.outputs) == 1 else self.outputs, result, values)


@dataclass(frozen=True, eq=False)
class TorchGraph:
    constants: dict[str, torch.Tensor]
    inputs: list[str]
    nodes: list[TorchNode]
    outputs: list[Name]

    def needed_for(self, output: int, forced: Callable[[TorchNode], bool]) -> list[TorchNode]:
        name = self.outputs[output].text
        return needed_nodes(self.nodes, name, lambda node: node.operands, lambda node: node.results, forced)


def names_in(argument: Any) -> list[str]:
    if isinstance(argument, list):
        return [name for item in argument for name in names_in(item)]
    return [argument.text] if isinstance(argument, Name) else []


def resolve(argument: Any, values: dict[str, Any]) -> Any:
    if isinstance(argument, list):
        return [resolve(item, values) for item in argument]
    return values[argument.text] if isinstance(argument, Name) else argument


def _assign(names: Any, result: Any, values: dict[str, Any]) -> None:
    if isinstance(names, Name):
        values[names.text] = result
    elif names:
        for name, part in zip(names, result, strict=True):
            _assign(name, part, values)


@cache
def function(target: str) -> Any:
    """The operator that a node names. Raises PolicyError for one that a file may not run."""
    library, name, *overload = target.split(".")
    if library == "_operator" and name in _ON_SIZES:
        return getattr(operator, name)
    found = getattr(getattr(torch.ops.aten, name, None), overload[0], None) if library == "aten" else None
    tags = {tag.name for tag in found.tags} if isinstance(found, torch._ops.OpOverload) else None
    if tags is None or not (
        {name, name.removesuffix("_")} & _OPERATORS
        or tags & {"core", "pointwise", "reduction", "nondeterministic_seeded"}
    ):
        raise PolicyError(f"The exported program uses {target}, which is not run from a file. {WAY_ROUND}")
    return found
