"""Steps on several values, each of which is a tensor or a constant: joining, sums, products and maxima."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array, Floats
from stache_verify.kernel.network.graph import Node, Unreadable
from stache_verify.kernel.network.operations import Affine, Maximum, Power, Product, Reciprocal, Sqrt
from stache_verify.network.readers.gates import Exceeds, as_gated
from stache_verify.network.readers.tensor import GOES_ON, Tensor, TensorOrigin

Value = Tensor | Array

_HIGHEST_POWER = 16


@dataclass(frozen=True, eq=False)
class LogSum:
    """A logsumexp along an axis, with `keepdims`. It can be read only as part of a log-softmax."""

    of: Tensor
    axis: int


def join(values: Sequence[Value]) -> tuple[Tensor, list[Floats]]:
    """Prepare to rearrange several values together. Returns a tensor over all their nodes, and a stand-in for each.

    A stand-in is an array of the indices of a value's entries. Rearrange the stand-ins, then give the result to that
    tensor's `from_stand_in`. If the first value is a single constant, its index is 0, so padding a stand-in with zeros
    pads with that constant.
    """
    tensors = [value for value in values if isinstance(value, Tensor)]
    if len(values) == 1:
        return tensors[0], [tensors[0].stand_in()]
    if any(tensor.softmax or tensor.chosen for tensor in tensors):
        raise Unreadable(GOES_ON)
    if len({str(value.dtype) for value in values}) > 1:
        raise Unreadable("it joins values of different types")
    starts: dict[Node, int] = {}
    stand_ins: list[Floats] = []
    for value in values:
        nodes, entries = (value.nodes, value.stand_in()) if isinstance(value, Tensor) else _constant(value, tensors[0])
        for node in nodes:
            starts.setdefault(node, sum(known.width for known in starts))
        places = np.concatenate([starts[node] + np.arange(node.width) for node in nodes])
        stand_ins.append(np.asarray(places[entries.astype(np.int64)], np.float64))
    nothing, terms = np.zeros(0, np.int64), max(tensor.terms for tensor in tensors)
    return Tensor(tensors[0].source, tuple(starts), nothing, tensors[0].dtype, terms=terms), stand_ins


def _constant(array: Array, beside: Tensor) -> tuple[tuple[Node], Array]:
    """A node that holds the array's distinct numbers, and each entry's index in that node.

    Every node but the input needs an operand, so this one is `beside` times zero weights, plus those numbers.
    """
    numbers, entries = np.unique(array, return_inverse=True)
    anchor = beside.nodes[0]
    step = Affine(beside.source.matrix(len(numbers), anchor.width), numbers.astype(np.float64), exact=True)
    return (anchor.then(step),), entries.reshape(array.shape)


def concatenate(values: Sequence[Value], axis: int) -> Tensor:
    whole, stand_ins = join(values)
    return whole.from_stand_in(np.concatenate(stand_ins, axis))


def add(a: Value, b: Value) -> Tensor:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return _sum(a, b, 1)
    tensor, constant = _tensor_first(a, b)
    return tensor.shift(constant)


def subtract(a: Value, b: Value | LogSum) -> Tensor:
    if isinstance(b, LogSum):
        if b.of is not a:
            raise Unreadable("it has a logsumexp that is no part of a log-softmax")
        return b.of.normalise(b.axis, log=True)
    if isinstance(b, Tensor):
        return _sum(a, b, -1) if isinstance(a, Tensor) else b.negate().shift(a)
    return add(a, np.asarray(-b))


def multiply(a: Value, b: Value) -> Tensor:
    if not isinstance(a, Tensor) or not isinstance(b, Tensor):
        tensor, constant = _tensor_first(a, b)
        return tensor.scale(constant)
    if a is b:
        return a.activate(Power(2))
    a, b = alike(a, b)
    return as_gated(a, b) or a.activate(Product(), b)


def divide(a: Value, b: Value) -> Tensor:
    if isinstance(b, Tensor):
        return multiply(a, b.activate(Reciprocal()))
    return _tensor_first(a, b)[0].divide(b)


def power(tensor: Tensor, exponent: float) -> Tensor:
    if exponent < 0:
        return power(tensor, -exponent).activate(Reciprocal())
    if exponent == 0.5:
        return tensor.activate(Sqrt())
    if exponent not in range(1, _HIGHEST_POWER + 1):
        raise Unreadable(f"it has a power of {exponent:g}")
    return tensor if exponent == 1 else tensor.activate(Power(int(exponent)))


def maximum(a: Value, b: Value) -> Tensor:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        a, b = alike(a, b)
        return a.activate(Maximum(), b)
    tensor, constant = _tensor_first(a, b)
    return tensor.clip(constant, None)


def minimum(a: Value, b: Value) -> Tensor:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return maximum(a.negate(), b.negate()).negate()
    tensor, constant = _tensor_first(a, b)
    return tensor.clip(None, constant)


def matmul(a: Value, b: Value) -> Tensor:
    """A matrix product, in which one operand must be a constant vector or matrix."""
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        raise Unreadable("it multiplies two computed matrices")
    tensor, constant = _tensor_first(a, b)
    turned = tensor is b and len(tensor.shape) > 1
    if turned:
        tensor.axis(-2)
        tensor = tensor.picked(tensor.entries.swapaxes(-1, -2))
    result = tensor.linear(np.atleast_2d(constant.T if constant is b else constant), None)
    if constant.ndim == 1:
        return result.picked(result.entries[..., 0])
    return result.picked(result.entries.swapaxes(-1, -2)) if turned else result


def scaled_layer(tensor: Tensor, weight: Array, added: Value | None, alpha: float, beta: float) -> Tensor:
    """alpha * (tensor @ weight.T) + beta * added, as one call of a matrix routine computes it."""
    if alpha == beta == 1 and not isinstance(added, Tensor):
        return tensor.linear(weight, added)
    tensor.source.fused = True
    product = tensor.linear(weight, None).scale(np.array(alpha))
    if added is None:
        return product
    if isinstance(added, Tensor):
        return add(product, added.scale(np.array(beta)))
    return product.shift(np.asarray(beta * added.astype(np.float64)), spare=product.terms)


def alike(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Broadcast both tensors to one shape."""
    return a.spread_over(b.shape), b.spread_over(a.shape)


def _sum(a: Tensor, b: Tensor, sign: int) -> Tensor:
    """a + sign * b. Extra roundings are allowed, as the runtime may fuse this into the sum that made `a` or `b`."""
    a, b = alike(a, b)
    whole, stand_ins = join([a, b])
    pairs = whole.from_stand_in(np.stack(stand_ins, axis=-1))
    result = pairs.weighted(pairs.places(), [1, sign], spare=whole.terms)
    return replace(result, made=TensorOrigin("sum", (a, b), sign), terms=whole.terms)


def _tensor_first(a: Value, b: Value) -> tuple[Tensor, Array]:
    if isinstance(a, Tensor) and isinstance(b, np.ndarray):
        return a, b
    if isinstance(b, Tensor) and isinstance(a, np.ndarray):
        return b, a
    raise Unreadable("it computes with a comparison or a logsumexp")


def is_computed(value: Any) -> bool:
    """Whether it depends on the observation."""
    return isinstance(value, Tensor | LogSum | Exceeds)


def require_constant(value: Any) -> Any:
    """The value of an operand that must not depend on the observation, such as a weight."""
    if is_computed(value):
        raise Unreadable("it computes a weight or a setting from the observation")
    return value
