"""How far a state is from being bad, by the policy's graph in float64."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stache_verify.engines.bounds.threats import Threats
from stache_verify.kernel.arrays import Array, Floats, Ints, States
from stache_verify.kernel.network.wiring import Wiring
from stache_verify.network.evaluation import input_gradient


@dataclass(frozen=True)
class Margin:
    """By how much a state misses the nearest way of being bad (a threat). At 0 or below, it seems to be bad.

    Where many boxes are attacked at once, `owners` says which box each state is in.
    """

    wiring: Wiring
    threats: Callable[[States, Ints], Threats]
    # Turns states into the codes that `wiring` takes.
    codes: Callable[[States, Ints], Array] = lambda states, owners: states

    @staticmethod
    def against(wiring: Wiring, threats: Threats) -> "Margin":
        """The margin against threats that are the same in every state."""
        return Margin(wiring, lambda states, owners: threats)

    def at(self, states: States, owners: Ints | None = None) -> Floats:
        return self._run(states, owners, gradient=False)[0]

    def with_gradient(self, states: States, owners: Ints | None = None) -> tuple[Floats, Floats]:
        """The margins, and their gradients with respect to the features that encode a state (see `Wiring`)."""
        return self._run(states, owners, gradient=True)

    def _run(self, states: States, owners: Ints | None, gradient: bool) -> tuple[Floats, Floats]:
        network, owners = self.wiring.network, np.zeros(len(states), np.int64) if owners is None else owners
        with np.errstate(all="ignore"):
            values = network.values(self.wiring.inputs(self.codes(states, owners)))
            margin, weights = self.threats(states, owners).margins(values[network.output])
            slopes = (
                np.nan_to_num(input_gradient(network, values, weights) @ self.wiring.matrix.T) if gradient else weights
            )
        return np.where(np.isnan(margin), np.inf, margin), slopes
