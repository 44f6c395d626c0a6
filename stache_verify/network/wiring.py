"""Joins a network to an encoding, so that bounds can start from the codes of a state."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from stache_verify.kernel.arrays import Array, Floats, Ints, States
from stache_verify.kernel.language.formulas import Formulas
from stache_verify.kernel.language.terms import COMPARISONS
from stache_verify.kernel.network.graph import Network, Unreadable
from stache_verify.kernel.network.wiring import Wiring
from stache_verify.network.evaluation import flat_entries, graph_inputs
from stache_verify.network.formulas import graph_of
from stache_verify.runtime import limits
from stache_verify.space.observation import Encoder
from stache_verify.space.space import Space

_MOST_FEATURES = 1024


def wire(network: Network, encoder: Encoder, space: Space) -> Wiring:
    """Build the kernel's `Wiring`, or raise Unreadable. `space` may have real factors where the encoder has a grid."""
    if not all(np.isfinite(layer.weight).all() and np.isfinite(layer.bias).all() for layer in network.layers):
        raise Unreadable("some of its weights are not finite")
    if len(network.nodes[1:]) - len(network.layers) > limits.BOUNDED_STEPS:
        raise Unreadable(f"it has more than {limits.BOUNDED_STEPS:,} activations and other steps that are not affine")
    columns = [-1 if column is None else column for column in encoder.columns or ()]
    entries = np.array(_taken(network, encoder, columns) if columns else [], np.int64)
    whole = tuple(sorted(set(entries[list(network.whole)].tolist()) - {-1})) if columns else ()
    if real := [space.names[column] for column in whole if space.reals[column]]:
        raise Unreadable(f"it takes {real[0]} as an integer, and here that is a real number")
    of_plant = encoder.with_parameters is not None and encoder.with_parameters.width == len(space)
    if (formulas := encoder.with_parameters if of_plant else encoder.formulas) is not None:
        wiring = _through_formulas(network, formulas.select(_taken(network, encoder, formulas.results)), space)
        return replace(wiring, whole=whole)
    if not encoder.separable:
        raise Unreadable(f"the {encoder.name} encoding does not give each factor inputs of its own")
    direct = encoder.columns is not None and not network.one_hot
    linear = [i for i, factor in enumerate(space.factors) if direct and factor.numbers is None]
    if np.delete(space.reals, linear).any():
        raise Unreadable(f"the {encoder.name} encoding has no meaning between the grid points")

    def inputs(states: States) -> Floats:
        observations: Array = encoder.encode(states)  # type: ignore[assignment]
        return graph_inputs(network, observations).astype(np.float64)

    return replace(_tabulate(network, space, linear, entries, inputs), whole=whole)


def _taken(network: Network, encoder: Encoder, labels: Sequence[int]) -> list[int]:
    """Given a label for each entry of the encoder's vector, the labels of the graph's inputs, in order."""
    return list(flat_entries(network, encoder.spec.fold(np.array([labels])))[0].tolist())


def _through_formulas(network: Network, formulas: Formulas, space: Space) -> Wiring:
    """Put the observation's expressions in front of the network, so that the input is the factors' own values.

    The graph has no discontinuous operation. So a comparison on one grid factor becomes an extra, tabulated input.
    """
    if network.one_hot:
        raise Unreadable("it takes whole numbers, and the observation has real expressions")
    about = {
        place: min(columns)
        for place, (term, columns) in enumerate(zip(formulas.terms, formulas.columns(), strict=True))
        if term.operation in COMPARISONS and len(columns) == 1 and not space.reals[min(columns)]
    }
    looked_up = formulas.select(list(about)) if about else None
    joined = replace(network.after(graph_of(formulas.given(list(about)))), order=None, parts=(), whole=())
    linear = [i for i, factor in enumerate(space.factors) if factor.numbers is None and i not in about.values()]

    def inputs(states: States) -> Floats:
        values = space.floats(states)
        return values if looked_up is None else np.hstack((values, looked_up.evaluate(values)))

    return _tabulate(joined, space, linear, np.array([*range(len(space)), *[-1] * len(about)]), inputs)


def _tabulate(
    network: Network, space: Space, linear: list[int], entries: Ints, inputs: Callable[[States], Floats]
) -> Wiring:
    """Build the matrix from a state's codes to the network's inputs. `entries` gives each input's factor.

    A `linear` factor, whose inputs are linear in its code, gets one row, or none if it is fixed. Any other gets a row
    for each of its values, found by encoding that value.
    """
    others = sorted(set(range(len(space))) - set(linear))
    if sum(space.factors[i].size for i in others) > _MOST_FEATURES:
        raise Unreadable(f"its one-hot, listed or compared factors have more than {_MOST_FEATURES:,} values together")
    offset = inputs(np.zeros((1, len(space)), np.int64))[0]
    varying = [i for i in linear if not space.factors[i].fixed] or linear[:1]
    rows = [(entries == i) * float(space.factors[i].number(1) - space.factors[i].number(0)) for i in varying]
    tabled = []
    for i in others:
        states = np.zeros((space.factors[i].size, len(space)), np.int64)
        states[:, i] = np.arange(len(states))
        table = inputs(states)
        tabled.append((i, slice(len(rows), len(rows) + len(states))))
        rows += list(table - table[0])
    direct = np.isin(entries, linear)
    offset[np.flatnonzero(direct)] = [float(space.factors[i].low) for i in entries[direct].tolist()]
    return Wiring(network, offset, np.array(rows), np.array(varying, np.int64), tuple(tabled))
