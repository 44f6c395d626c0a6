"""What the floats of a transition table mean. A claim about a probability is about these exact values.

A table says 0.33333333333333337 where it means a third, and 0.7 and 0.3 as floats do not sum to 1. Taken bit for bit,
a coin that succeeds with probability 0.7 would violate `at_least = 0.7`.
"""

import math
from fractions import Fraction

import numpy as np

from .arrays import Array, Floats, Ints, distinct

READING = (
    "A transition probability within 2^-50 of a fraction with a denominator up to a million is that fraction, and any "
    "other is the decimal that Python prints for it; each distribution is then scaled to sum to 1."
)

PRECISION = Fraction(1, 10**9)  # a probability is stated only if its certified bracket is no wider than this
DENOMINATOR_BITS = 13_000  # the most bits in a denominator: by default, Python prints at most 4,300 digits
ROUNDS = 250_000  # the most time steps of a property's `within` that are computed one by one


def meaning(probability: float) -> Fraction:
    """The exact probability that a float means: a simple fraction within 2^-50, such as 1/3, or else its decimal."""
    given = Fraction(probability)
    simple = given.limit_denominator(10**6)
    return simple if simple and abs(simple - given) * 2**50 <= 1 else Fraction(repr(probability))


def whole_weights(probability: Floats, starts: Ints) -> Array:
    """Whole numbers in exact proportion to the probabilities, within each group that begins at one of `starts`.

    They are int64 only if they are small, and otherwise Python integers.
    """
    values = distinct(probability)
    which = np.searchsorted(values, probability)
    fractions = [meaning(value) for value in values.tolist()]
    common = 1
    for fraction in fractions:
        if (common := math.lcm(common, fraction.denominator)) >= 2**31:
            above, below = np.array([f.as_integer_ratio() for f in fractions], object)[which].T
            lengths = np.diff(starts, append=len(which))
            return above * (np.repeat(np.lcm.reduceat(below, starts), lengths) // below)
    return np.array([int(fraction * common) for fraction in fractions], np.int64)[which]
