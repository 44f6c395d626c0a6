"""The operations of a graph. Each defines its value, two lines that enclose it, and a bound on its float32 error.

docs/internals/operations.md lists them, and says how to add one.
"""

from .affine import Affine, joined
from .arithmetic import Cast, Power, Product, Reciprocal, Sqrt, Stray
from .base import Activation, Elementwise, Lines, Operation, Range
from .convolution import Convolution
from .gated import Gelu, GeluTanh, Silu
from .piecewise import Abs, Clip, LeakyRelu, Maximum, Relu
from .precision import Half, Offset, Quantise
from .smooth import Atan, Cos, Elu, Erf, Exp, Log, Sigmoid, Sin, Softplus, Tanh

__all__ = [
    "Abs", "Activation", "Affine", "Atan", "Cast", "Clip", "Convolution", "Cos", "Elementwise", "Elu", "Erf", "Exp",
    "Gelu", "GeluTanh", "Half", "LeakyRelu", "Lines", "Log", "Maximum", "Offset", "Operation", "Power", "Product",
    "Quantise", "Range", "Reciprocal", "Relu", "Sigmoid", "Silu", "Sin", "Softplus", "Sqrt", "Stray", "Tanh", "joined",
]  # fmt: skip
