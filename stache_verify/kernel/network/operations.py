"""Every operation by name, for code that builds graphs. The kernel imports each from its own file, if needed."""

from .functions.affine import Affine, joined
from .functions.arithmetic import Cast, Power, Product, Reciprocal, Sqrt, Stray
from .functions.base import Activation, Elementwise, Lines, Operation, Range
from .functions.convolution import Convolution
from .functions.gated import Gelu, GeluTanh, Silu
from .functions.piecewise import Abs, Clip, LeakyRelu, Maximum
from .functions.precision import Half, Offset, Quantise
from .functions.relu import Relu
from .functions.smooth import Atan, Cos, Elu, Erf, Exp, Log, Sigmoid, Sin, Softplus, Tanh

__all__ = [
    "Abs", "Activation", "Affine", "Atan", "Cast", "Clip", "Convolution", "Cos", "Elementwise", "Elu", "Erf", "Exp",
    "Gelu", "GeluTanh", "Half", "LeakyRelu", "Lines", "Log", "Maximum", "Offset", "Operation", "Power", "Product",
    "Quantise", "Range", "Reciprocal", "Relu", "Sigmoid", "Silu", "Sin", "Softplus", "Sqrt", "Stray", "Tanh", "joined",
]  # fmt: skip
