"""The constants of float32 arithmetic. docs/internals/soundness.md derives the error terms that use them."""

import numpy as np

from ..arrays import Array, Floats

UNIT = 2.0**-24  # float32's unit roundoff
TINY = 2.0**-126  # what one operation can lose to underflow, or to a flush to zero
STEP_ERROR = 4 * UNIT  # of a product, a quotient or a square root, relatively: four correct roundings
FUNCTION_ERROR = 2.0**-20  # assumed of the runtime's tanh, exp, erf and their like
DOUBLE = 2.0**-20  # what is left of a float32 error in float64: 512 times the ratio of their roundoffs
SOFTMAX_GAP = 2.0**-16  # logits this far apart keep their order through a softmax
LARGEST = 1e30  # past this we make no statement: a partial sum might overflow
OWN_ROUNDING = 2.0**-48  # for each term of one of our own float64 sums: 32 times what it can lose
UNDERFLOW = 1e-290  # more than one of our own float64 sums can lose to underflow

_SPARE_ROUNDINGS = 12  # the products, the bias, and the casts of weights and inputs


def gamma(terms: Array | int) -> Array:
    """The relative error of a float32 sum of so many nonzero products, against its largest partial sum."""
    roundings = (np.asarray(terms) + _SPARE_ROUNDINGS) * UNIT
    return np.where(roundings < 0.5, roundings / (1 - np.minimum(roundings, 0.5)), np.inf)


def own_rounding(size: Floats, terms: int) -> Floats:
    """More than a float64 sum of so many products can lose, if their absolute values add up to `size`."""
    return OWN_ROUNDING * (terms + 16) * size + UNDERFLOW
