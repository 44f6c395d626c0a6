"""The simplex method on a dense tableau, compiled by Numba, for the small linear programs of `relu_cases.py`.

A search solves many thousands of programs that differ in a few limits. Each takes some tens of pivots of a few
microseconds, which is far less than one call of a general solver costs. Nothing here is trusted.

The program's quantities are linear in its n variables. The first `relus` quantities are the outputs y of the open
ReLUs, and the next `relus` are their inputs z. The constraints are that each quantity lies from `low` to `high`, that
y >= z, and that y lies under the ReLU's chord. A quantity's `pad` is the error of its linear form, and the constraints
on it are loosened by that much.

The tableau has a row for each quantity. Its first n columns give the quantity's change with the slack of each of the n
constraints that are tight at the current vertex, and its last column is the value there. `tight` lists those
constraints, each as (a quantity, its coefficient, a second quantity, its coefficient, a constant): their sum is >= 0.
"""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
from numba.extending import register_jitable

from stache_verify.kernel.arrays import Floats, Tick

OPTIMAL, ABOVE, BELOW, STALLED, _PAUSED = range(5)
_SLACK = 1e-9  # a smaller violation, cost or pivot counts as 0
_MOST_PIVOTS = 20  # for each quantity
_WORK_BETWEEN_TICKS = 10**8  # entries of the tableau updated: about a tenth of a second

_OPTIONS = {"fastmath": True, "error_model": "numpy"}
_compiled = register_jitable(**_OPTIONS)  # for the functions that only compiled code calls


class Program(NamedTuple):
    tableau: Floats
    tight: Floats
    limits: Floats  # its rows are each quantity's low, high and pad
    relus: int

    def copy(self) -> "Program":
        return Program(self.tableau.copy(), self.tight.copy(), self.limits.copy(), self.relus)

    def minimise(self, goal: int, sign: float, floor: float, ceiling: float, tick: Tick) -> tuple[int, int, Floats]:
        """Minimise `sign` times the quantity `goal`, in place.

        The vertex must be feasible, or else optimal for this goal without the constraints that it violates. The search
        ends early once the least value is known to be ABOVE the `ceiling` or BELOW the `floor`. Returns how it ended,
        the number of pivots, and for each quantity the sum of its coefficients in the constraints times their
        multipliers.
        """
        (count, width), ending, pivots = self.tableau.shape, _PAUSED, 0
        rules, sums = 2 * (count + self.relus), np.zeros(count)
        # The arrays are made here, since code that makes one takes long to compile.
        room = np.zeros((rules, 5)), np.empty(rules), np.empty(rules), np.zeros(width), sums
        while ending == _PAUSED and pivots < _MOST_PIVOTS * count:
            tick()
            most, sums[:] = min(1 + _WORK_BETWEEN_TICKS // (count * width), _MOST_PIVOTS * count), 0
            ending, made = _minimise(*self, goal, sign, floor, ceiling, most, room)
            pivots += made
        return STALLED if ending == _PAUSED else ending, pivots, sums


def is_compiled() -> bool:
    """Whether this process or an earlier one has compiled this file, so that `minimise` can start at once."""
    folder, written = _minimise.stats.cache_path, Path(__file__).stat().st_mtime
    kept = Path(folder).glob("simplex._minimise-*.nbi") if folder else ()
    return bool(_minimise.signatures) or any(index.stat().st_mtime >= written for index in kept)


@numba.njit(nogil=True, **_OPTIONS)
def _minimise(
    tableau: Floats,
    tight: Floats,
    limits: Floats,
    relus: int,
    goal: int,
    sign: float,
    floor: float,
    ceiling: float,
    most_pivots: int,
    room: tuple[Floats, ...],
) -> tuple[int, int]:
    (rules, slacks, rates, step, sums), n = room, tableau.shape[1] - 1
    _write_constraints(limits, relus, rules)
    costs, ending, pivots, entering, amount = tableau[goal], _PAUSED, 0, 0, 0.0
    while pivots < most_pivots:
        pivots += 1
        _combine(rules, tableau, n, 1.0, slacks)
        entering, leaving = _most_violated(rules, tableau, slacks, step), -1
        if entering >= 0:  # the dual method: it becomes tight, and the first multiplier to reach 0 gives way
            _row_of(rules[entering], tableau, step)
            amount = 1e30
            for j in range(n):
                multiplier = max(sign * costs[j], 0.0) + 0.1 * _SLACK
                if step[j] > _SLACK and multiplier < amount * step[j]:
                    amount, leaving = multiplier / step[j], j
            if sign * costs[n] - amount * step[n] > ceiling:
                ending, amount = ABOVE, max((sign * costs[n] - ceiling) / step[n], 0.0)
                break
        else:  # the primal method: leave a constraint that is not worth keeping, and go as far as the next
            if sign * costs[n] < floor:
                ending = BELOW
                break
            leaving = _steepest_edge(tableau, goal, sign, relus, step)
            if leaving < 0:
                ending, amount = ABOVE if sign * costs[n] > ceiling else OPTIMAL, 0.0
                break
            _combine(rules, tableau, leaving, 0.0, rates)
            entering = _first_met(slacks, rates)
            if entering < 0:
                ending = STALLED
                break
            _row_of(rules[entering], tableau, step)
        _pivot(tableau, step, leaving)
        for part in range(5):
            tight[leaving, part] = rules[entering, part]
    if ending != ABOVE:
        amount = 0.0
    if amount > 0:
        _add(sums, rules[entering], amount)
    for j in range(n):
        _add(sums, tight[j], max(sign * costs[j] - amount * step[j], 0.0))
    return ending, pivots


with suppress(RuntimeError):  # no folder can be written to, so each process compiles for itself
    _minimise.enable_caching()


@_compiled
def _write_constraints(limits: Floats, relus: int, rules: Floats) -> None:
    count = limits.shape[1]
    for i in range(count):
        above, below = rules[2 * i], rules[2 * i + 1]
        above[0], above[1], above[4] = i, 1.0, limits[2, i] - limits[0, i]
        below[0], below[1], below[4] = i, -1.0, limits[2, i] + limits[1, i]
    for y in range(relus):
        z, floor, chord = relus + y, rules[2 * (count + y)], rules[2 * (count + y) + 1]
        low, high, pad = min(limits[0, z], 0.0), max(limits[1, z], 0.0), limits[2, z]
        slope = high / max(high - low, 1e-300)
        floor[0], floor[1], floor[2], floor[3], floor[4] = y, 1.0, z, -1.0, pad
        chord[0], chord[1], chord[2], chord[3], chord[4] = y, -1.0, z, slope, slope * (pad - low)


@_compiled
def _combine(rules: Floats, tableau: Floats, column: int, constant: float, found: Floats) -> None:
    """Each constraint's entry in a column. The constraints on one quantity come first, in pairs."""
    count = len(tableau)
    for i in range(count):
        value = tableau[i, column]
        found[2 * i], found[2 * i + 1] = constant * rules[2 * i, 4] + value, constant * rules[2 * i + 1, 4] - value
    relus = len(rules) // 2 - count
    for y in range(relus):
        i, output, given = 2 * (count + y), tableau[y, column], tableau[relus + y, column]
        found[i] = constant * rules[i, 4] + output - given
        found[i + 1] = constant * rules[i + 1, 4] - output + rules[i + 1, 3] * given


@_compiled
def _row_of(rule: Floats, tableau: Floats, found: Floats) -> None:
    first, second, a, b = tableau[int(rule[0])], tableau[int(rule[2])], rule[1], rule[3]
    for j in range(len(found)):
        found[j] = a * first[j] + b * second[j]
    found[len(found) - 1] += rule[4]


@_compiled
def _add(sums: Floats, rule: Floats, multiplier: float) -> None:
    sums[int(rule[0])] += multiplier * rule[1]
    sums[int(rule[2])] += multiplier * rule[3]


@_compiled
def _most_violated(rules: Floats, tableau: Floats, slacks: Floats, row: Floats) -> int:
    """The constraint that is furthest from the vertex, or -1 if the vertex meets all."""
    chosen, best = -1, 0.0
    for i in range(len(slacks)):
        if slacks[i] < -_SLACK:
            _row_of(rules[i], tableau, row)
            length = 1e-30
            for j in range(len(row) - 1):
                length += row[j] * row[j]
            if slacks[i] * slacks[i] > best * length:
                chosen, best = i, slacks[i] * slacks[i] / length
    return chosen


@_compiled
def _steepest_edge(tableau: Floats, goal: int, sign: float, relus: int, lengths: Floats) -> int:
    """The column along which the goal falls fastest, for the distance that the inputs move. -1 if there is none."""
    n, chosen, best = tableau.shape[1] - 1, -1, 0.0
    for j in range(n):
        lengths[j] = 1e-12
    for i in range(2 * relus, relus + n):
        row = tableau[i]
        for j in range(n):
            lengths[j] += row[j] * row[j]
    for j in range(n):
        cost = sign * tableau[goal, j]
        if cost < -_SLACK and cost * cost > best * lengths[j]:
            chosen, best = j, cost * cost / lengths[j]
    return chosen


@_compiled
def _first_met(slacks: Floats, rates: Floats) -> int:
    """The constraint that becomes tight first, if the slacks change at these rates. -1 if there is none."""
    chosen, nearest = -1, 1e15
    for i in range(len(slacks)):
        room = max(slacks[i], 0.0) + 0.1 * _SLACK
        if room < -rates[i] * nearest and rates[i] < -10 * _SLACK:
            chosen, nearest = i, room / -rates[i]
    return chosen


@_compiled
def _pivot(tableau: Floats, entering: Floats, column: int) -> None:
    inverse = 1 / entering[column]
    for i in range(len(tableau)):
        row = tableau[i]
        factor = row[column] * inverse
        if abs(factor) > 1e-13:
            for j in range(len(row)):
                row[j] -= factor * entering[j]
            row[column] = factor
        else:
            row[column] = 0.0
