"""One attempt to prove a batch of cells, by ever costlier means.

These are, in order: each activation's default bounding lines, weighted sums of claims, tuned slopes, and ReLU cases.
"""

from itertools import compress
from typing import Any

import numpy as np

from stache_verify.engines.bounds.bounded_cells import BoundedCells
from stache_verify.engines.bounds.clauses import LinearBounds, best_shares
from stache_verify.engines.bounds.geometry import state_after
from stache_verify.engines.bounds.relaxation import Relaxation, open_relus
from stache_verify.engines.bounds.threats import Threats
from stache_verify.engines.bounds.tuning import as_tree, by_unit, fix_kinks, taken, tune
from stache_verify.kernel.arrays import Floats, Ints, Mask, States, Tick, distinct
from stache_verify.kernel.network.enclosure import Claims, Least
from stache_verify.kernel.network.hints import weighted, written
from stache_verify.kernel.network.ledger import Ledger
from stache_verify.kernel.reading import Json

_MOST_VARIABLES = 2000  # the most unstable ReLUs plus input features in a linear program: a tableau of up to 64 MB
_MEMBER_WEIGHT = 0.05  # in choosing a split for a sum, each of its claims counts this much, whatever its share


class BoundAttempt:
    """Each threat gives a clause of claims, of which one must hold at each state.

    If no claim of a clause holds throughout the cell, the work goes on with their weighted sum, which is appended to
    `claims`. Only half-spaces (see `threats.py`) are summed. Of other claims, the one with the best bound is worked on.
    """

    def __init__(self, bounded: BoundedCells, threats: Threats) -> None:
        self.bounded, self.threats, enclosure = bounded, threats, bounded.enclosure
        self.outputs = bounded.typical_outputs()
        self.demand = threats.demand(self.outputs, enclosure.required_lead)
        self.claims, groups = self.demand.claims, self.demand.groups
        self.found, self._plain = bounded.least(self.claims), len(self.claims.rows)
        best = groups[np.arange(len(groups)), self.found.bound[groups].argmax(axis=1)]
        halves = threats.is_half_space(self.demand.remedies)[groups]
        joint = (halves.sum(axis=1) > 1) & (halves & (groups == best[:, None])).any(axis=1)
        joint &= np.isfinite(self.found.bound[best]) & (self.found.bound[best] <= 0)
        self.members = np.where(halves, groups, -1)[joint]  # each sum's claims, by index, padded with -1
        self._shares = np.zeros(self.members.shape)
        if joint.any():
            self._add_sums()
        self.needed = np.append(distinct(best[~joint]), np.arange(self._plain, len(self.claims.rows)))
        self.bound = self.found.bound.copy()
        self.cases: dict[int, Any] = {}  # by claim: the kernel's hints, where the default relaxation failed
        self.failing: dict[int, States] = {}  # by cell: a state near a point at which a claim really fails

    def _add_sums(self) -> None:
        found, sets, members = self.found, self.bounded.sets, self.members
        rows, slopes = self.claims.rows[members.max(axis=1)], np.nan_to_num(found.coefficients)
        bounds = np.where(members < 0, -np.inf, found.bound[members])
        at_anchor = np.where(np.isfinite(bounds), (found.bound + sets.fall(self.claims.rows, slopes))[members], 0)
        self._shares = best_shares(sets, rows, LinearBounds(at_anchor, slopes[members]), bounds)
        parts = self.claims.take(members.ravel())._replace(rows=np.repeat(rows, members.shape[1]))
        sums = weighted(self.bounded.enclosure, parts, self._shares.ravel(), members.shape[1] * np.arange(len(rows)))
        more = self.bounded.least(sums)
        weights = {node: np.vstack((part, more.weights[node])) for node, part in found.weights.items()}
        coefficients = np.vstack((found.coefficients, more.coefficients))
        self.found = Least(np.append(found.bound, more.bound), coefficients, weights)
        self.claims = self.claims.plus(sums)

    @property
    def failed(self) -> Ints:
        """The indices of the claims that are needed and not proved, the lowest bound first."""
        failed = self.needed[self.bound[self.needed] <= 0]
        return failed[np.argsort(self.bound[failed], kind="stable")]

    def guide(self, chosen: Ints) -> Least:
        """The backward passes that choose the splits for these claims. For a sum, its members' own are mixed in.

        Otherwise a member whose boundary crosses the cell could have one factor halved for ever, while another member
        would hold once a different factor was cut.
        """
        found, summed = self.found, np.flatnonzero(chosen >= self._plain)
        members = self.members[chosen[summed] - self._plain]
        weights = {node: part[chosen] for node, part in found.weights.items() if node in self.bounded.enclosure.units}
        for node, own in weights.items() if len(summed) else ():
            others = np.abs(found.weights[node][members]) * (members >= 0)[:, :, None]
            own[summed] = np.abs(own[summed]) + _MEMBER_WEIGHT * others.sum(axis=1)
        coefficients, member = found.coefficients[chosen], found.coefficients[members.max(axis=1)]
        # A sum of opposite limits on one output depends on no factor, so use the coefficients of one of its members.
        cancelled = np.abs(coefficients[summed]).sum(axis=1) < 1e-6 * np.abs(member).sum(axis=1)
        coefficients[summed[cancelled]] = member[cancelled]
        return Least(found.bound[chosen], coefficients, weights)

    def tune_slopes(self) -> None:
        if not len(failed := self.failed[np.isfinite(self.bound[self.failed])]):
            return
        claims, enclosure, start = self.claims.take(failed), self.bounded.enclosure, taken(self.found, failed)
        claims = claims._replace(constants=claims.constants - self.bounded.spare(claims))
        self.bound[failed], slopes = tune(enclosure, claims, start, self.bounded.sets)
        numbers, proved = by_unit(enclosure, slopes, len(failed)), self.bound[failed] > 0
        self.cases.update(zip(failed[proved].tolist(), map(as_tree, numbers[proved]), strict=True))
        if len(left := np.flatnonzero(~proved)) and numbers.size:
            rest = taken(start, left)._replace(bound=self.bound[failed[left]])
            for place, tree in fix_kinks(enclosure, claims.take(left), rest, numbers[left]).items():
                self.bound[failed[left[place]]], self.cases[int(failed[left[place]])] = np.inf, tree

    def split_relus(self, tick: Tick, latest: float) -> None:
        """Try to prove the failed claims by cases of the ReLUs. `latest` is the deadline for compiling the solver."""
        failed, enclosure, sets = self.failed, self.bounded.enclosure, self.bounded.sets
        open_units, most = open_relus(enclosure).values(), _MOST_VARIABLES - len(sets.wiring.matrix)
        for row in distinct(self.claims.rows[failed]).tolist():
            own = failed[self.claims.rows[failed] == row]
            if not np.isfinite(self.bound[own]).all() or not 0 < sum(units[row].sum() for units in open_units) <= most:
                continue
            from stache_verify.engines.bounds.relu_cases import CaseSearch, can_start  # which loads Numba

            if not can_start(latest):
                return
            relaxation = Relaxation(enclosure, sets, row)
            for claim in own.tolist():
                members = np.array([claim]) if claim < self._plain else self.members[claim - self._plain]
                search = CaseSearch(relaxation, self.claims.take(members[members >= 0]), tick)
                outcome = search.run()
                if outcome.worst is not None:
                    self.failing[row] = self._state_near(search.claims, outcome.worst)
                if outcome.proof is None:
                    break
                self.bound[claim], self.cases[claim] = np.inf, outcome.proof

    def _state_near(self, clause: Claims, moves: Floats) -> States:
        """A grid state near the failing point that `moves` leads to. Rounding may undo it, so try a bit further too."""
        sets, network = self.bounded.sets, self.bounded.enclosure.network
        scales = 1 + np.array([0, 1, 2, 4, 8]) / max(np.abs(moves).sum(), 1)
        states = np.array([state_after(sets, clause.rows[0], scale * moves) for scale in scales])
        outputs = network.values(sets.wiring.inputs(states))[network.output]
        return states[np.argmax((outputs @ clause.weights.T + clause.constants <= 0).all(axis=1))]

    def proved(self) -> Mask:
        """(cells, remedies): whether each remedy is proved by itself in each cell."""
        proved, held = np.zeros((len(self.outputs), self.threats.remedy_count), bool), self._held()
        held = held[held < self._plain]
        proved[self.claims.rows[held], self.demand.remedies[held]] = True
        return proved

    def finish(self, closed: Mask, ledger: Ledger) -> list[Json]:
        """Record the closed cells' claims in the kernel's ledger, and return each cell's hints for the certificate.

        The kernel reads a cell's single claims in the order of their remedies, and then its clauses. A cell with
        clauses gets the extra key `clauses`: the numbers that its certificate entry must list after its proved
        half-spaces.
        """
        enclosure, held = self.bounded.enclosure, self._held()
        held = held[closed[self.claims.rows[held]]]
        held = held[np.argsort(self.claims.rows[held], kind="stable")]
        rows, summed, usual = self.claims.rows[held], held >= self._plain, written(enclosure.choices)
        hints, sums = [dict(usual) for _ in closed], held[summed] - self._plain
        members = np.full((len(held), self.members.shape[1]), -1)
        members[:, 0], members[summed] = held, self.members[sums]
        signs, parts = 0 * members[summed], members[summed]
        signs[parts >= 0] = self.threats.as_signs(self.demand.remedies[parts[parts >= 0]])
        for row, listed, shares in zip(rows[summed].tolist(), signs.tolist(), self._shares[sums].tolist(), strict=True):
            hints[row].setdefault("clauses", []).extend([0, *filter(None, listed)])
            hints[row].setdefault("shares", []).extend(compress(shares, listed))
        for row, claim in zip(rows.tolist(), held.tolist(), strict=True) if self.cases else ():
            hints[row].setdefault("cases", []).append(self.cases.get(claim))
        for own in hints if self.cases else ():
            if not any(own.setdefault("cases", [])):
                del own["cases"]
        given = members >= 0
        ledger.record(enclosure, self.claims.take(members[given]), hints, (given.cumsum(axis=1) > 1)[given])
        return hints

    def _held(self) -> Ints:
        return self.needed[self.bound[self.needed] > 0]
