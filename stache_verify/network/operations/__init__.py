"""The operations of a graph. Each says once how it evaluates, how two lines enclose it, and how far float32 can stray.

docs/internals/operations.md lists them, and says how to add one.
"""

from stache_verify.network.operations.affine import Affine, joined
from stache_verify.network.operations.arithmetic import Cast, Power, Product, Reciprocal, Sqrt, Stray
from stache_verify.network.operations.base import Activation, Elementwise, Lines, Operation, Range
from stache_verify.network.operations.gated import Gelu, GeluTanh, Silu
from stache_verify.network.operations.piecewise import Abs, Clip, LeakyRelu, Maximum, Relu
from stache_verify.network.operations.smooth import Cos, Elu, Erf, Exp, Sigmoid, Sin, Softplus, Tanh

__all__ = [
    "Abs", "Activation", "Affine", "Cast", "Clip", "Cos", "Elementwise", "Elu", "Erf", "Exp", "Gelu", "GeluTanh",
    "LeakyRelu", "Lines", "Maximum", "Operation", "Power", "Product", "Range", "Reciprocal", "Relu", "Sigmoid", "Silu",
    "Sin", "Softplus", "Sqrt", "Stray", "Tanh", "joined",
]  # fmt: skip
