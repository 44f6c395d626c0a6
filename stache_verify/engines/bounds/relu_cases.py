"""Branching on ReLUs, for cells with so many factors that halving one of them gains little (Ehlers 2017).

Suppose that all the claims of a clause fail. A linear program, with the triangle relaxation for each open ReLU, looks
for an input at which they do. If there is none, the case is closed. Otherwise further programs narrow the range of each
ReLU that the relaxation blames, among the inputs at which the claims fail (Gleixner et al. 2017 call that bound
tightening). Then the ReLU that loses most is fixed, first off and then on.

The solver is not trusted. Its multipliers are only hints, from which `kernel/network/cases.py` computes each bound.
"""

import base64
import logging
import time
import zlib
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from stache_verify.engines.bounds.relaxation import Relaxation
from stache_verify.engines.bounds.simplex import ABOVE, OPTIMAL, Program, is_compiled
from stache_verify.kernel.arrays import Floats, Tick
from stache_verify.kernel.network.cases import END, refutes
from stache_verify.kernel.network.enclosure import Claims
from stache_verify.kernel.reading import Json

log = logging.getLogger("stache_verify")

_COMPILING_SECONDS = 3.0
_FAR = 1e20  # stands for infinity in a limit
_SPARE = 1e-6  # a margin, relative to a quantity's size, for the solver's drift and its float32 multipliers
_NARROWER = 0.1  # a narrowed end of a ReLU's range is used only if it is nearer to 0 by this share
_MOST_WORK = 10**12  # entries of the tableau updated, some minutes' worth; after that, a factor is split instead
_PATIENCE = 16  # cases spent on looking for a failing point still nearer to the centre


@cache  # so that each run is told only once
def can_start(latest: float) -> bool:
    """Whether the solver is compiled, or can be before `time.monotonic` is `latest`. Compiling cannot be stopped."""
    if is_compiled() or time.monotonic() + _COMPILING_SECONDS < latest:
        return True
    log.info("Too little time is left to compile the solver that splits ReLUs. One run with a longer --time does it.")
    return False


class CasesOutcome(NamedTuple):
    proof: Json | None  # for the kernel, if the clause is proved
    worst: Floats | None  # the change of the features from the anchor to a point where it fails, if one was found


class CaseSearch:
    """Branch and bound over the signs of the open ReLUs, for one clause in one cell.

    The program's quantities are, in order: each open ReLU's output and its input; the shares of the moves; for each
    claim, by how much it is below the greatest claim; that greatest claim, which is minimised; the distance that is
    used; the sum of each tabled factor's shares; and, if `kernel/network/hull.py` gives planes above the ReLUs, by how
    much each output is under its plane.
    """

    def __init__(self, relaxation: Relaxation, claims: Claims, tick: Tick) -> None:
        self.relaxation, self.claims, self.relus = relaxation, claims, relaxation.relus
        self._moves = slice(2 * self.relus, 2 * self.relus + len(relaxation.moves))
        self._gaps = slice(self._moves.stop, self._moves.stop + len(claims.rows))
        self._goal, self._distance = self._gaps.stop, self._gaps.stop + 1
        self._planes = self._distance + 1 + len(relaxation.groups)
        self._steps: list[int] = []
        self._rows: list[Floats] = []
        self._work, self._tick = 0, tick

    def run(self) -> CasesOutcome:
        """Search depth first, so that each program starts from the solution of a similar one.

        If the clause fails at a point of a ball, the ball is shrunk and the search goes on briefly for a nearer point.
        """
        waiting, worst, cases_left, distance = [self._first_program()], None, np.inf, _FAR
        while waiting and self._work < _MOST_WORK and (cases_left := cases_left - 1) > 0:
            program = waiting.pop()
            program.limits[1, self._distance] = min(program.limits[1, self._distance], distance)
            ending, blame = self._solve(program)
            if ending == OPTIMAL and not self._fails(program):
                self._narrow(program, blame)
                ending, blame = self._solve(program)
            if ending == ABOVE:
                continue
            if ending != OPTIMAL:
                return CasesOutcome(None, worst)
            if self._fails(program) or blame.max() <= 0:
                shares = program.tableau[self._moves, -1]
                worst = self.relaxation.origin + shares @ self.relaxation.moves
                distance = float(shares @ self.relaxation.costs) - 1
                if self.relaxation.slack is None or distance < 0:
                    return CasesOutcome(None, worst)
                waiting, cases_left = [*waiting, program], _PATIENCE
                continue
            on, unit = program.copy(), int(blame.argmax())
            self._steps.append(3 * unit)
            self._set_end(on.limits, unit, 0, 0.0)
            self._set_end(program.limits, unit, 1, 0.0)
            waiting += [on, program]
        return CasesOutcome(self._confirmed() if worst is None and not waiting else None, worst)

    def _first_program(self) -> Program:
        """The program before any split. It starts with each variable at the end that minimises the first claim."""
        relaxation, claims, relus = self.relaxation, self.claims, self.relus
        enclosure, row, output = relaxation.enclosure, relaxation.row, relaxation.enclosure.network.output
        values, moves = enclosure.values, len(relaxation.moves)
        low = relaxation.of_relus(lambda node: values[node.operands[0]].low[row])
        high = relaxation.of_relus(lambda node: values[node.operands[0]].high[row])
        errors = relaxation.of_relus(lambda node: relaxation.errors[node.operands[0]])
        forms = claims.weights @ relaxation.forms[output].T
        # Each claim is taken at the least that its rounding allows, and scaled to vary by about 1.
        sizes = np.abs(forms[:, :-1]) @ np.append(high, np.ones(moves)) + 1e-300
        lost = np.abs(claims.weights) @ relaxation.errors[output] + _SPARE * (sizes + np.abs(forms[:, -1]))
        forms[:, -1] += claims.constants - lost
        forms, self._scales, self._lost = forms / sizes[:, None], 1 / sizes, 2 * lost
        variables = np.eye(relus + moves, relus + moves + 1)
        shares, inputs = variables[relus:], relaxation.of_relus(lambda node: relaxation.forms[node.operands[0]]).T
        blocks: list[Any] = [  # each is (quantities, low ends, high ends, rounding errors)
            (variables[:relus], 0, high, 0),
            (inputs, low, high, errors + _SPARE * (high - low)),
            (shares, 0, 1, 0),
            (forms[0] - forms, 0, _FAR, 0),
            (forms[:1], -_FAR, _FAR, 0),
            ((relaxation.costs @ shares)[None], -_FAR, _FAR if relaxation.slack is None else relaxation.slack, 0),
            (relaxation.groups @ shares, -_FAR, 1, 0),
        ]
        if hull := enclosure.hull:
            planes = relaxation.of_relus(lambda node: hull.upper[node][row])
            under = planes[1:][relaxation.kept].T @ shares - variables[:relus]
            under[:, -1] += planes[0]
            blocks.append((under, 0, _FAR, _SPARE * (high - low)))
        quantities = np.vstack([block[0] for block in blocks])
        limits = np.hstack([[np.broadcast_to(end, len(own)) for end in ends] for own, *ends in blocks]).astype(float)
        # One more variable is the first claim's gap, which is part of every gap and of the greatest claim.
        gap, places = np.zeros(len(quantities)), np.r_[:relus, self._moves, self._gaps.start]
        gap[self._gaps.start : self._goal + 1], ways = 1, np.append(np.where(forms[0, :-1] >= 0, 1.0, -1.0), 1)
        corner = np.where(ways > 0, 0, limits[1, places])
        tableau = np.column_stack((quantities[:, :-1] * ways[:-1], gap, quantities @ np.append(corner[:-1], 1)))
        tight = np.column_stack((places, ways, 0 * ways, 0 * ways, corner))
        return Program(np.ascontiguousarray(tableau), tight, limits, relus)

    def _minimise(self, program: Program, goal: int, sign: float, floor: float, ceiling: float) -> tuple[int, Floats]:
        ending, pivots, sums = program.minimise(goal, sign, floor, ceiling, self._tick)
        self._work += pivots * program.tableau.size
        return ending, sums

    def _solve(self, program: Program) -> tuple[int, Floats]:
        """Close the case if its claims cannot all fail. Otherwise estimate what each ReLU's chord costs the bound."""
        ending, sums = self._minimise(program, self._goal, 1.0, -_FAR, _SPARE)
        if ending == ABOVE:
            self._write(END, 0.0, sums)
            return ending, sums
        low, high = program.limits[:2, self.relus : 2 * self.relus]
        heights = np.maximum(-low, 0) * np.maximum(high, 0) / np.maximum(high - low, 1e-300)
        weights = -sums[: self.relus]
        if len(sums) > self._planes:
            weights = weights + sums[self._planes :]
        blame = np.maximum(weights, 0) * heights
        if blame.max() <= 1e-12:  # the multipliers blame no chord, yet the vertex may still lie above a ReLU
            y, z = program.tableau[: 2 * self.relus, -1].reshape(2, -1)
            blame = np.where(heights > 0, y - np.maximum(z, 0) - 2 * program.limits[2, self.relus : 2 * self.relus], 0)
        return ending, blame

    def _narrow(self, program: Program, blame: Floats) -> None:
        """Narrow the blamed ReLUs' ranges, by minimising and maximising each input where all the claims fail."""
        if program.tableau[self._goal, -1] >= 0:
            return
        limits, failing = program.limits, program.copy()._replace(limits=program.limits)
        limits[1, self._goal], units = 0, np.flatnonzero(blame > 0).tolist()
        for side, sign, unit in [(side, sign, unit) for side, sign in enumerate((1.0, -1.0)) for unit in units]:
            z = self.relus + unit
            if not limits[0, z] < 0 < limits[1, z]:
                continue
            ending, sums = self._minimise(failing, z, sign, sign * limits[side, z] * (1 - _NARROWER), _FAR)
            if ending == OPTIMAL:
                end = float(np.float32(failing.tableau[z, -1] - sign * limits[2, z]))
                if sign * end <= sign * limits[side, z]:
                    continue
                self._write(3 * unit + 1 + side, end, sums)
                self._set_end(limits, unit, side, end)
                if self._minimise(failing, z, sign, -_FAR, sign * limits[1 - side, z] + 1)[0] != OPTIMAL:
                    break
        limits[1, self._goal] = _FAR

    def _set_end(self, limits: Floats, unit: int, side: int, end: float) -> None:
        limits[side, self.relus + unit], limits[side, unit] = end, max(end, 0)

    def _fails(self, program: Program) -> bool:
        outputs = self.relaxation.outputs_at(program.tableau[self._moves, -1])
        return bool((self.claims.weights @ outputs + self.claims.constants <= self._lost).all())

    def _write(self, step: int, end: float, sums: Floats) -> None:
        self._steps.append(step)
        multipliers, pulls = sums[self._gaps] * self._scales, -sums[self.relus : 2 * self.relus]
        self._rows.append(np.concatenate(([end], multipliers, pulls, sums[self._planes :]), dtype="<f4"))

    def _confirmed(self) -> Json | None:
        """The proof as a certificate has it, if the kernel accepts it."""
        enclosure, table = self.relaxation.enclosure, base64.b64encode(zlib.compress(np.array(self._rows).tobytes(), 1))
        units = self.relaxation.of_relus(enclosure.units.__getitem__).tolist()
        proof = {"units": units, "steps": self._steps, "table": table.decode()}
        return proof if refutes(enclosure, self.claims, proof) else None
