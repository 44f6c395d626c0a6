"""One attempt to prove a batch of cells, by ever costlier means: default relaxation, tuned slopes, ReLU splits."""

from typing import Any

import numpy as np

from stache_verify.engines.bounds.bounded_cells import BoundedCells
from stache_verify.engines.bounds.geometry import minimiser, state_after
from stache_verify.engines.bounds.threats import Threats
from stache_verify.engines.bounds.tuning import as_cases, tune
from stache_verify.kernel.arrays import Floats, Ints, Mask, States, Tick
from stache_verify.kernel.network.enclosure import Least
from stache_verify.kernel.network.hints import written
from stache_verify.kernel.network.ledger import Ledger
from stache_verify.kernel.reading import Json

_MOST_PROGRAMS = 100_000  # linear programs for one claim in one cell; after that, a factor is split instead


class BoundAttempt:
    """Each threat gives a group of claims, of which one must hold. Only the one with the best bound is worked on."""

    def __init__(self, bounded: BoundedCells, threats: Threats) -> None:
        self.bounded, self.threats, enclosure = bounded, threats, bounded.enclosure
        self.outputs = bounded.typical_outputs()
        self.demand = threats.demand(self.outputs, enclosure.required_lead)
        self.claims, groups = self.demand.claims, self.demand.groups
        self.found = bounded.least(self.claims)
        self.bound = self.found.bound.copy()
        self.needed = np.unique(groups[np.arange(len(groups)), self.bound[groups].argmax(axis=1)])
        self.cases: dict[int, list[Any]] = {}  # by claim: the kernel's hints, where the default relaxation failed
        self.failing: dict[int, States] = {}  # by cell: a state near a point at which a claim really fails

    @property
    def failed(self) -> Ints:
        """The indices of the claims that are needed and not proved, the lowest bound first."""
        failed = self.needed[self.bound[self.needed] <= 0]
        return failed[np.argsort(self.bound[failed], kind="stable")]

    def tune_slopes(self) -> None:
        if not len(failed := self.failed[np.isfinite(self.bound[self.failed])]):
            return
        claims, enclosure, found = self.claims.take(failed), self.bounded.enclosure, self.found
        claims = claims._replace(constants=claims.constants - self.bounded.spare(claims))
        weights = {node: part[failed] for node, part in found.weights.items()}
        start = Least(found.bound[failed], found.coefficients[failed], weights)
        sets = self.bounded.sets
        self.bound[failed], slopes = tune(
            enclosure, claims, start, lambda *form: sets.wiring.inputs(minimiser(sets, *form))
        )
        if (proved := self.bound[failed] > 0).any():
            trees = as_cases(enclosure, {node: part[proved] for node, part in slopes.items()})
            self.cases.update(zip(failed[proved].tolist(), trees, strict=True))

    def split_relus(self, tick: Tick) -> None:
        from stache_verify.engines.bounds.relu_cases import CaseSearch, Relaxation

        failed = self.failed
        for row in np.unique(self.claims.rows[failed]).tolist():
            own = failed[self.claims.rows[failed] == row]
            if not np.isfinite(self.bound[own]).all():
                continue
            relaxation = Relaxation(self.bounded.enclosure, self.bounded.sets, row)
            for claim in own.tolist() if relaxation.open_relus else ():
                search = CaseSearch(relaxation, self.claims.weights[claim], self.claims.constants[claim])
                outcome = search.run(_MOST_PROGRAMS, tick)
                if outcome.worst is not None:
                    self.failing[row] = self._state_near(claim, outcome.worst)
                if outcome.tree is None:
                    break
                self.bound[claim], self.cases[claim] = np.inf, outcome.tree

    def _state_near(self, claim: int, moves: Floats) -> States:
        """A grid state near the failing point that `moves` leads to. Rounding may undo it, so try a bit further too."""
        sets, network = self.bounded.sets, self.bounded.enclosure.network
        scales = 1 + np.array([0, 1, 2, 4, 8]) / max(np.abs(moves).sum(), 1)
        states = np.array([state_after(sets, self.claims.rows[claim], scale * moves) for scale in scales])
        outputs = network.values(sets.wiring.inputs(states))[network.output]
        return states[np.argmax(outputs @ self.claims.weights[claim] + self.claims.constants[claim] <= 0)]

    def proved(self) -> Mask:
        """(cells, remedies): whether each remedy is proved in each cell."""
        proved, held = np.zeros((len(self.outputs), self.threats.remedy_count), bool), self._held()
        proved[self.claims.rows[held], self.demand.remedies[held]] = True
        return proved

    def finish(self, closed: Mask, ledger: Ledger) -> list[Json]:
        """Record the closed cells' claims in the kernel's ledger, and return each cell's hints for the certificate.

        Claims are in the order of their cells and remedies, which is the order in which the kernel reads them.
        """
        enclosure, held = self.bounded.enclosure, self._held()
        held = held[closed[self.claims.rows[held]]]
        hints = [usual := written(enclosure.choices)] * len(closed)
        for row in {int(self.claims.rows[claim]) for claim in self.cases}.intersection(np.flatnonzero(closed).tolist()):
            own = held[self.claims.rows[held] == row].tolist()
            hints[row] = usual | {"cases": [self.cases.get(claim) for claim in own]}
        ledger.record(enclosure, self.claims.take(held), hints)
        return hints

    def _held(self) -> Ints:
        return self.needed[self.bound[self.needed] > 0]
