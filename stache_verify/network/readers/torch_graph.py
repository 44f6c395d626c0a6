"""Reading an exported torch program as a chain of layers: one small function for each operator that we understand."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
import torch

from stache_verify.network.graph import Unreadable
from stache_verify.network.operations import Relu, Tanh
from stache_verify.network.readers.tensor import LogSum, Tensor
from stache_verify.network.readers.torch_nodes import Name, Node, function, resolve
from stache_verify.space.arrays import Array

Arguments = dict[str, Any]

_LOOKS_ONLY = ("sym_size", "_assert_tensor_metadata")


class Program(Protocol):
    @property
    def constants(self) -> dict[str, torch.Tensor]: ...
    @property
    def inputs(self) -> list[str]: ...
    @property
    def nodes(self) -> list[Node]: ...
    @property
    def outputs(self) -> list[Name]: ...


def read_program_graph(program: Program, start: Tensor, output: int) -> Tensor:
    if any(node.operation in ("item", "_local_scalar_dense") for node in program.nodes):
        raise Unreadable("it turns a tensor into a Python number")
    needed = _needed(program, program.outputs[output])
    _require_no_side_effects(program, program.outputs[output])
    values: dict[str, Any] = {**program.constants, program.inputs[0]: start}
    try:
        for node in needed:
            _apply(node, values)
        result = values[program.outputs[output].text]
    except (ValueError, TypeError, LookupError, AttributeError, RuntimeError):
        raise Unreadable("its graph has a form that we do not know") from None
    if not isinstance(result, Tensor):
        raise Unreadable("its output is not a row of scores")
    return result


def _names(argument: Any) -> Iterator[str]:
    if isinstance(argument, Name):
        yield argument.text
    elif isinstance(argument, list):
        for item in argument:
            yield from _names(item)


def _inputs(node: Node) -> list[str]:
    return list(_names([*node.positional.values(), *node.keywords.values()]))


def _needed(program: Program, output: Name) -> list[Node]:
    wanted, nodes = {output.text}, []
    for node in reversed(program.nodes):
        if wanted.intersection(_names(node.outputs)):
            wanted.update(_inputs(node))
            nodes.append(node)
    return nodes[::-1]


def _written(node: Node) -> list[int]:
    """The positions of the arguments into which a node writes."""
    if not node.target.startswith("aten."):
        return []
    declared = function(node.target)._schema.arguments
    written = [i for i, argument in enumerate(declared) if argument.alias_info and argument.alias_info.is_write]
    # Instance normalisation updates its running statistics without declaring it.
    updates = (node.positional | node.keywords).get("use_input_stats") and "running_mean" in node.positional
    return [*written, len(declared)] if updates else written


def _require_no_side_effects(program: Program, output: Name) -> None:
    """An in-place step also changes every view of its input. It is like any other only if nothing else uses them."""
    makers = {name: node for node in program.nodes for name in _names(node.outputs)}
    uses = Counter(name for node in program.nodes if node.operation not in _LOOKS_ONLY for name in _inputs(node))
    uses[output.text] += 1
    for node in filter(_written, program.nodes):
        if _written(node) != [0] or isinstance(next(iter(node.positional.values()), None), list):
            raise Unreadable(f"its {node.operation} writes into another value than its first")
        name = next(iter(_inputs(node)), None)
        for _ in range(len(program.nodes) + 1):
            if name is None:
                break
            if uses[name] > 1 or name in program.constants:
                raise Unreadable("it changes a value in place that is also used elsewhere")
            maker = makers.get(name)
            name = None if maker is None or maker.operation in _FRESH else next(iter(_inputs(maker)), None)


def _apply(node: Node, values: dict[str, Any]) -> None:
    if not any(isinstance(values[name], Tensor | LogSum) for name in _inputs(node)):
        node.apply(values)  # on constants alone, so torch's own result is the runtime's
        return
    arguments = {name: resolve(value, values) for name, value in (node.positional | node.keywords).items()}
    if "input" in arguments:
        arguments["self"] = arguments["input"]
    if node.target == "aten.max.dim":  # only the indices are understood, so the values stay unknown
        values[node.outputs[1].text] = _argmax(arguments)
        return
    operation = node.operation.strip("_")
    if operation not in _ON_TENSORS or node.target == "aten.view.dtype":
        raise Unreadable(f"it has the operator {node.operation}")
    values[node.outputs[0].text] = _ON_TENSORS[operation](arguments)


def _constant(value: Any) -> Array:
    """A Python number is rounded to float32 first, as torch does."""
    if isinstance(value, Tensor | LogSum):
        raise Unreadable("it joins two branches")
    if isinstance(value, torch.Tensor) and value.dtype != torch.float32:
        raise Unreadable(f"it has a constant of {value.dtype}, not float32")
    with np.errstate(over="ignore"):
        return value.numpy() if isinstance(value, torch.Tensor) else np.array(value, np.float32)


def _linear(arguments: Arguments) -> Tensor:
    bias = arguments.get("bias")
    return arguments["self"].linear(_constant(arguments["weight"]), None if bias is None else _constant(bias))


def _unscaled(arguments: Arguments) -> Arguments:
    if arguments.get("alpha", 1) != 1 or arguments.get("beta", 1) != 1 or arguments.get("rounding_mode"):
        raise Unreadable("it scales or rounds inside a sum or a quotient")
    return arguments


def _operands(arguments: Arguments) -> tuple[Tensor, Array]:
    """Of an operator whose order does not matter."""
    left, right = _unscaled(arguments)["self"], arguments["other"]
    return (left, _constant(right)) if isinstance(left, Tensor) else (right, _constant(left))


def _sub(arguments: Arguments) -> Tensor:
    left, right = _unscaled(arguments)["self"], arguments["other"]
    if not isinstance(left, Tensor):
        return right.scale(np.array(-1.0)).shift(_constant(left))
    return left.subtract(right) if isinstance(right, Tensor | LogSum) else left.shift(-_constant(right))


def _clamp(arguments: Arguments) -> Tensor:
    limits = (arguments.get(name) for name in ("min", "max"))
    return arguments["self"].clip(*(None if limit is None else _constant(limit).item() for limit in limits))


def _softmax(arguments: Arguments, *, log: bool) -> Tensor:
    if arguments.get("dtype") not in (None, torch.float32):
        raise Unreadable("it takes a softmax in another type than float32")
    return arguments["self"].normalise(arguments["dim"], log=log)


def _log_sum(arguments: Arguments) -> LogSum:
    (axis,) = arguments["dim"]
    if not arguments.get("keepdim"):
        raise Unreadable("it has the operator logsumexp")
    return LogSum(arguments["self"], axis)


def _argmax(arguments: Arguments) -> Tensor:
    chain, axis = arguments["self"], arguments.get("dim")
    if axis is None:
        chain, axis = chain.rearrange(np.ravel), -1
    return chain.argmax(axis, keep=bool(arguments.get("keepdim")))


def _cast(arguments: Arguments) -> Tensor:
    if "other" in arguments:
        raise Unreadable("it casts to the type of another tensor")
    chain, dtype = arguments["self"], arguments.get("dtype")
    return chain if dtype is None else chain.cast(str(dtype).removeprefix("torch."))


def _one_hot(arguments: Arguments) -> Tensor:
    if arguments.get("num_classes", -1) < 1:
        raise Unreadable("the size of its one-hot depends on the observation")
    return arguments["self"].make_one_hot(arguments["num_classes"], "int64")


def _reshaping(change: Callable[[torch.Tensor, Arguments], torch.Tensor]) -> Callable[[Arguments], Tensor]:
    return lambda arguments: arguments["self"].rearrange(
        lambda array: change(torch.from_numpy(array), arguments).numpy()
    )


def _same(arguments: Arguments) -> Tensor:
    return arguments["self"]


_FRESH = (
    "linear",
    "addmm",
    "mm",
    "matmul",
    "add",
    "sub",
    "mul",
    "div",
    "relu",
    "tanh",
    "clamp",
    "clone",
)  # never views
_ON_TENSORS: dict[str, Callable[[Arguments], Any]] = {
    "linear": _linear,
    "addmm": lambda a: _unscaled(a)["mat1"].linear(_constant(a["mat2"]).T, _constant(a["self"])),
    "mm": lambda a: a["self"].linear(_constant(a["mat2"]).T, None),
    "matmul": lambda a: a["self"].linear(_constant(a["other"]).T, None),
    "add": lambda a: Tensor.shift(*_operands(a)),
    "mul": lambda a: Tensor.scale(*_operands(a)),
    "sub": _sub,
    "neg": lambda a: a["self"].scale(np.array(-1.0)),
    "div": lambda a: _unscaled(a)["self"].divide(_constant(a["other"])),
    "relu": lambda a: a["self"].activate(Relu()),
    "tanh": lambda a: a["self"].activate(Tanh()),
    "clamp": _clamp,
    "clip": _clamp,
    "hardtanh": lambda a: a["self"].clip(a.get("min_val", -1), a.get("max_val", 1)),
    "softmax": lambda a: _softmax(a, log=False),
    "log_softmax": lambda a: _softmax(a, log=True),
    "logsumexp": _log_sum,
    "argmax": _argmax,
    "one_hot": _one_hot,
    "to": _cast,
    "to_copy": _cast,
    "sym_size": lambda a: a["self"].full_shape[a["dim"]],
    "view": _reshaping(lambda x, a: x.reshape(a["size"])),
    "reshape": _reshaping(lambda x, a: x.reshape(a["shape"])),
    "flatten": _reshaping(lambda x, a: x.flatten(a.get("start_dim", 0), a.get("end_dim", -1))),
    "squeeze": _reshaping(lambda x, a: x.squeeze(a["dim"]) if "dim" in a else x.squeeze()),
    "unsqueeze": _reshaping(lambda x, a: x.unsqueeze(a["dim"])),
    # Dropout in training mode was refused when the program was read.
    **dict.fromkeys(("dropout", "alias", "detach", "clone", "contiguous"), _same),
}
