"""Step 9: the terms of a linear form that depend on the state, as in `torque < 2 * angle`. See `signs.py`."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..arrays import Array, Floats, Ints, Mask
from ..language.intervals import span
from ..language.linear_forms import LinearForm
from ..network.graph import Network, Node
from ..network.wiring import Wiring
from .signs import Boxes, SignClaims


def with_codes(graph: Wiring, divisors: Mapping[int, int]) -> Wiring:
    """The graph with more outputs: the codes of some linear factors, each divided by a power of two."""
    matrix = np.zeros((len(graph.matrix), len(divisors)))
    for place, (column, divisor) in enumerate(divisors.items()):
        matrix[graph.linear.tolist().index(column), place] = 1 / divisor
    codes = replace(graph, network=Network(Node(len(divisors))), offset=np.zeros(len(divisors)), matrix=matrix)
    return graph.beside(codes, gaps=False)


def state_terms(signs: SignClaims, form: LinearForm, sign: int, seen: Boxes, true: Boxes) -> tuple[Floats, Array]:
    """A lower bound on sign * form.offset per box: (weights on the outputs of `with_codes`, a whole constant).

    The weights are already divided by `signs.scale(form)`, and the constant is not.
    """
    rest, scale = span(form.rest, *true), signs.scale(form)
    weights = np.zeros((len(seen[0]), len(signs.divisors)))
    least: Array = sign * np.broadcast_to(rest.low if sign > 0 else rest.high, len(weights)).astype(object)
    for column, slope in form.slopes.items():
        follows, steps = _true_steps(signs, column, sign * slope > 0, seen, true)
        least = least + sign * slope * steps.astype(object)
        if column in signs.divisors:
            unit = scale * signs.scope.space.factors[column].axis.codes_per_step
            share = sign * slope * signs.divisors[column] / unit
            weights[:, list(signs.divisors).index(column)] = follows * share
    return weights, least


def _true_steps(signs: SignClaims, column: int, from_below: bool, seen: Boxes, true: Boxes) -> tuple[Mask, Ints]:
    """A bound on a factor's true position in each box, from below or from above: (follows, steps).

    Where `follows` is true, the bound is the seen position plus `steps`, which is minus or plus the sensor's reach.
    That is sound unless a misreading can wrap round. Elsewhere the bound is just `steps`, the end of the true box.
    """
    factor, reach, side = signs.scope.space.factors[column], signs.scope.reach[column], 0 if from_below else 1
    shift, end = -reach if from_below else reach, true[side][:, column]
    straight = column in signs.divisors and (factor.kind == "numerical" or not reach)
    follows = straight & (end == seen[side][:, column] + shift)
    codes = np.where(follows, shift, end)
    return follows, factor.axis.span(codes, codes)[side]
