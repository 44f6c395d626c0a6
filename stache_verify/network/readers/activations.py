"""Reading activations that have parameters to validate, or that are built from several operations."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array
from stache_verify.kernel.network import operations
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.kernel.network.operations import Abs, Elu, Exp, Gelu, GeluTanh, LeakyRelu, Softplus, Stray, Tanh
from stache_verify.network.readers.branches import divide, multiply
from stache_verify.network.readers.gates import LOG1P_EXP, Exceeds, elu_constants, softplus_beta
from stache_verify.network.readers.tensor import Tensor, TensorOrigin, spread

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_HIGHEST_THRESHOLD = 80  # torch's softplus takes an exponential up to its threshold, and that overflows near 88
_EXPM1_ROUNDINGS = 16  # extra roundings allowed in exp(x) - 1: far below 0, exp(x) is tiny but the error is not


def leaky_relu(tensor: Tensor, leak: Array | float) -> Tensor:
    """`leak` is a number, or is broadcast over the tensor."""
    leaks = spread(leak, tensor.shape)
    if not np.isfinite(leaks).all():
        raise Unreadable("some of its weights are NaN or infinite")
    return tensor.activate(LeakyRelu(leaks))


def prelu(tensor: Tensor, weight: Array) -> Tensor:
    """torch's PReLU, with one slope, or one for each channel."""
    return leaky_relu(tensor, weight.reshape((-1, *[1] * (len(tensor.shape) - 2)) if weight.size > 1 else ()))


def elu(tensor: Tensor, alpha: float, scale: float = 1, input_scale: float = 1) -> Tensor:
    """scale * (x if x > 0 else alpha * (exp(input_scale * x) - 1))"""
    _require_moderate("an ELU", alpha, input_scale)
    curved = tensor.scale(np.array(input_scale)).activate(Elu(alpha * input_scale))
    return curved.scale(np.array(scale / input_scale))


def celu(tensor: Tensor, alpha: float) -> Tensor:
    _require_moderate("an ELU", alpha)
    return elu(tensor, alpha, input_scale=1 / alpha)


def softplus(tensor: Tensor, beta: float, threshold: float) -> Tensor:
    """torch's softplus, which returns x itself where beta * x is above the threshold."""
    _require_moderate("a softplus", beta)
    if not threshold <= _HIGHEST_THRESHOLD:
        raise Unreadable(f"it has a softplus that may overflow, since its threshold is above {_HIGHEST_THRESHOLD}")
    return tensor.activate(Softplus(beta, threshold))


def gelu(tensor: Tensor, approximate: str) -> Tensor:
    return tensor.activate({"none": Gelu, "tanh": GeluTanh}[approximate]())


def hard_sigmoid(tensor: Tensor, slope: float = 1 / 6, middle: float = 0.5) -> Tensor:
    return tensor.scale(np.array(slope)).shift(np.array(middle)).clip(0, 1)


def hard_swish(tensor: Tensor) -> Tensor:
    return multiply(tensor, hard_sigmoid(tensor))


def mish(tensor: Tensor) -> Tensor:
    return multiply(tensor, tensor.activate(Softplus(1, math.inf)).activate(Tanh()))


def softsign(tensor: Tensor) -> Tensor:
    return divide(tensor, tensor.activate(Abs()).shift(np.array(1.0)))


def expm1(tensor: Tensor) -> Tensor:
    result = tensor.activate(Exp()).shift(np.array(-1.0), spare=_EXPM1_ROUNDINGS)
    return replace(result, made=TensorOrigin("expm1", (tensor,)))


def log1p(tensor: Tensor) -> Tensor:
    """Read log1p(exp(x)) as a softplus; no other log1p is read.

    The exp stays in the graph, so nothing is proved where it overflows.
    """
    if tensor.made is None or tensor.made.name != "exp":
        raise Unreadable("it has the operator log1p")
    curved = tensor.made.operands[0].activate(Softplus(1, math.inf)).activate(Stray(0), tensor)
    return replace(curved, made=TensorOrigin(LOG1P_EXP, tensor.made.operands))


def where(condition: Any, x: Any, otherwise: Any) -> Tensor:
    """Read a `where` by which an exporter spells out a softplus, an ELU or a PReLU. Any other is Unreadable."""
    if isinstance(condition, Exceeds) and isinstance(x, Tensor) and isinstance(otherwise, Tensor):
        otherwise.require_computable()
        if (beta := softplus_beta(condition, x, otherwise)) is not None:
            return softplus(x, beta, condition.limit)
        if condition.of is x and condition.limit == 0:
            if (constants := elu_constants(x, otherwise)) is not None:
                return elu(x, constants[0], input_scale=constants[1])
            if (leaks := _factors(x, otherwise)) is not None:
                return leaky_relu(x, leaks)
    raise Unreadable("it has the operator Where")


def _factors(x: Tensor, scaled: Tensor) -> Array | None:
    """If `scaled` is `x` with each entry multiplied by a constant, those constants. Otherwise None."""
    node, scalings = scaled.nodes[0], x.source.scalings
    if node.operation not in scalings or not scaled.is_node or (node.operands, scaled.shape) != (x.nodes, x.shape):
        return None
    entries, factors = scalings[node.operation]
    return factors.reshape(x.shape) if np.array_equal(entries, x.entries.ravel()) else None


def _require_moderate(what: str, *settings: float) -> None:
    if not all(1e-6 <= setting <= 1e6 for setting in settings):
        raise Unreadable(f"it has {what} with a setting that is not between 1e-6 and 1e6")


def _plain(name: str) -> Callable[[dict[str, Any]], Tensor]:
    return lambda a: a["self"].activate(getattr(operations, name)())


_PLAIN = ("Relu", "Tanh", "Sigmoid", "Silu", "Erf", "Exp", "Sin", "Cos", "Abs", "Sqrt", "Reciprocal")
# torch's elementwise operators that have no weights. Each takes its arguments by name, and has torch's defaults.
TORCH_ACTIVATIONS: dict[str, Callable[[dict[str, Any]], Tensor]] = {
    **{name.lower(): _plain(name) for name in _PLAIN},
    "leaky_relu": lambda a: leaky_relu(a["self"], a.get("negative_slope", 0.01)),
    "elu": lambda a: elu(a["self"], a.get("alpha", 1), a.get("scale", 1), a.get("input_scale", 1)),
    "selu": lambda a: elu(a["self"], SELU_ALPHA, SELU_SCALE),
    "celu": lambda a: celu(a["self"], a.get("alpha", 1)),
    "gelu": lambda a: gelu(a["self"], a.get("approximate", "none")),
    "softplus": lambda a: softplus(a["self"], a.get("beta", 1), a.get("threshold", 20)),
    "hardsigmoid": lambda a: hard_sigmoid(a["self"]),
    "hardswish": lambda a: hard_swish(a["self"]),
    "mish": lambda a: mish(a["self"]),
    "expm1": lambda a: expm1(a["self"]),
    "log1p": lambda a: log1p(a["self"]),
    "hardtanh": lambda a: a["self"].clip(a.get("min_val", -1), a.get("max_val", 1)),
    "relu6": lambda a: a["self"].clip(0, 6),
}
