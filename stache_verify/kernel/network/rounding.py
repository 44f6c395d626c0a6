"""The constants of float32 arithmetic. docs/internals/soundness.md derives the error terms that use them."""

import math
from fractions import Fraction

import numpy as np

from ..arrays import Floats, Ints

UNIT = 2.0**-24  # float32's unit roundoff
TINY = 2.0**-126  # what one operation can lose to underflow, or to a flush to zero
STEP_ERROR = 4 * UNIT  # the relative error allowed to a product, a quotient or a square root: four roundings
FUNCTION_ERROR = 2.0**-20  # the error assumed of the runtime's tanh, exp, erf and similar functions
SOFTMAX_GAP = 2.0**-16  # logits this far apart keep their order through a softmax
LARGEST = 1e30  # no bound is made if a value may be larger, since a partial sum might overflow
OWN_ROUNDING = 2.0**-48  # the relative error allowed per term in the kernel's own float64 sums: 32 unit roundoffs
UNDERFLOW = 1e-290  # more than one of our own float64 sums can lose to underflow

_SPARE_ROUNDINGS = 12  # roundings allowed beyond one for each term: for the products, bias and casts, and some to spare


def gamma(terms: Ints | int) -> Floats:
    """The error bound of a float32 sum of `terms` nonzero products, relative to its largest partial sum."""
    roundings = (np.asarray(terms) + _SPARE_ROUNDINGS) * UNIT
    return np.where(roundings < 0.5, roundings / (1 - np.minimum(roundings, 0.5)), np.inf)


def own_rounding(size: Floats, terms: int) -> Floats:
    """A bound on the rounding of a float64 sum of `terms` products whose absolute values add up to `size`."""
    return OWN_ROUNDING * (terms + 16) * size + UNDERFLOW


def rounded_down(number: Fraction) -> float:
    """The greatest float64 that is at most this number."""
    nearest = float(number)
    return nearest if nearest <= number else math.nextafter(nearest, -math.inf)
