"""Step 13: logged rows whose action no misreading within a tolerance can change.

A misreading is a move from the row. A real sensor moves from -1 to 1 times its tolerance. Any other
moves by whole steps, within its tolerance and its range. Invalid misreadings are bounded too.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from .agreement import agrees
from .bounds import OWN, Claims, outputs, slack
from .claims import spans
from .factors import Factor
from .moves import Moves
from .reading import Array, Mismatch, require
from .world import World

_COMPARED = 64  # readings of each sort that the runtime is asked about, in each batch of rows
_ALONE = 2  # of them are also run one by one


class StableRows:
    """`tolerance` is by column. `amounts` say how far each control may move, if there are controls.

    `may_show` tells which readings are valid. It only chooses those on which the runtime is tested.
    """

    def __init__(
        self,
        world: World,
        tolerance: Mapping[int, Fraction],
        amounts: Sequence[Fraction],
        may_show: Callable[[Array], Array],
    ) -> None:
        self.world, self.tolerance, self.may_show = world, tolerance, may_show
        self.amounts, self.columns = np.array([float(a) for a in amounts]), list(tolerance)
        self.factors = [_by_value(f) if f.fractional else f for f in world.space.factors]
        self.graph = world.policies[0].graph(self.factors)
        require(set(tolerance) <= set(self.graph["linear"]), "a sensor is looked up by its code")
        require(len(amounts) == len(world.controls), "each control needs its tolerance")
        self.whole = np.array([not self.factors[column].real for column in tolerance])
        self.units = np.where(self.whole, 1, [float(amount) for amount in tolerance.values()])

    def confirm(self, rows: Array, actions: Array, splits: Sequence[Array]) -> Array:
        """Which rows keep these actions. `splits` hints at how to cut their boxes."""
        codes = self._codes(rows)
        owners, low, high = self._leaves(codes, splits)
        moves = Moves(self._end(codes[owners], low, -1), self._end(codes[owners], high, 1))
        if self.world.controls:
            least = self._within_amounts(
                moves, *(end[owners] for end in outputs(self.graph, codes))
            )
        else:
            least = self._leading(moves, actions[owners])
        self._compare_with_runtime(rows[owners], codes[owners], low, high, least)
        return np.bincount(owners[~(least > 0)], minlength=len(rows)) == 0

    def _codes(self, rows: Array) -> Array:
        """In float64. Their rounding is within what a bound allows for its input."""
        codes, tabled = np.empty(rows.shape), dict(self.graph["tabled"])
        require(not (rows[:, self.graph["whole"]] % 1).any(), "the policy drops a row's fraction")
        for column, factor in enumerate(self.factors):
            if column in tabled:
                listed = {float(factor.number(code)): code for code in range(factor.size)}
                codes[:, column] = [listed.get(value, -1) for value in rows[:, column].tolist()]
                require((codes[:, column] >= 0).all(), f"a row has no value of {factor.name}")
            else:
                step = factor.number(1) - factor.number(0)
                codes[:, column] = (rows[:, column] - float(factor.low)) / float(step)
        return codes

    def _leaves(self, codes: Array, splits: Sequence[Array]) -> tuple[Array, Array, Array]:
        """Boxes of moves that cover all of each row's. A level names a sensor to halve, or -1."""
        sensors = [self.factors[column] for column in self.columns]
        pairs = zip(sensors, self.tolerance.values(), strict=True)
        reach = np.array([float(amount // factor.step) for factor, amount in pairs])
        own, last = codes[:, self.columns], np.array([factor.size - 1 for factor in sensors])
        low = np.where(self.whole, np.ceil(-own).clip(-reach, 0), -1.0)
        high = np.where(self.whole, np.floor(last - own).clip(0, reach), 1.0)
        owners, leaves = np.arange(len(codes)), []
        for level in splits:
            require(level.shape == owners.shape, "a level of splits does not fit its boxes")
            cut = level >= 0
            leaves.append((owners[~cut], low[~cut], high[~cut]))
            owners, low, high, sensor = np.tile(owners[cut], 2), low[cut], high[cut], level[cut]
            along, middle = np.arange(len(sensors)) == sensor[:, None], (low + high) / 2
            middle = np.where(self.whole, np.floor(middle), middle)
            low = np.vstack((low, np.where(along, middle + self.whole, low)))
            high = np.vstack((np.where(along, middle, high), high))
        require(not len(owners), "the splits end before their boxes do")
        owners, low, high = map(np.concatenate, zip(*leaves, strict=True))
        return owners, low, high

    def _end(self, codes: Array, moves: Array, way: int) -> Array:
        """Rounded outwards. A move may cancel its row, and leave a sum far below their errors."""
        end, own, change = codes.copy(), codes[:, self.columns], moves * self.units
        end[:, self.columns] = own + change + way * OWN * (np.abs(own) + np.abs(change))
        return end

    def _leading(self, moves: Moves, actions: Array) -> Array:
        """For each box, a number that is positive only if each head keeps its action."""
        sizes = self.world.sizes
        taken = np.column_stack(np.unravel_index(actions, sizes)) + [h.start for h in spans(sizes)]
        leaders, picks = np.repeat(taken, sizes, axis=1), np.eye(self.graph["width"])
        rows, rivals = np.nonzero(leaders != np.arange(len(picks)))
        weights = picks[leaders[rows, rivals]] - picks[rivals]
        claims = Claims(rows, weights, np.zeros(len(rows)), np.ones(len(rows), bool))
        least = np.full(len(moves), np.inf)
        np.minimum.at(least, rows, self._slack(moves, claims))
        return least

    def _within_amounts(self, moves: Moves, low: Array, high: Array) -> Array:
        """The same for controls, which at the row itself lie from `low` to `high`."""
        picks, amounts = np.eye(self.graph["width"]), np.tile(self.amounts, 2)
        own = np.hstack((high, -low))
        limits = own - amounts + OWN * (np.abs(own) + amounts)
        rows = np.repeat(np.arange(len(moves)), len(amounts))
        claims = Claims(rows, np.tile(np.vstack((picks, -picks)), (len(moves), 1)), -limits.ravel())
        least = self._slack(moves, claims).reshape(limits.shape)
        again = np.flatnonzero(~(least > 0).all(axis=1))  # a clip's range is sharper than its lines
        lowest, highest = outputs(self.graph, moves.lo[again], moves.hi[again])
        least[again] = np.fmax(least[again], np.hstack((lowest, -highest)) - limits[again])
        return least.min(axis=1)

    def _slack(self, moves: Moves, claims: Claims) -> Array:
        return slack(self.graph, moves, claims, [{}] * len(moves), self.world.tick)

    def _compare_with_runtime(
        self, rows: Array, codes: Array, low: Array, high: Array, least: Array
    ) -> None:
        """Step 7, at corners of the tightest boxes and inside some others."""
        random = np.random.default_rng(0)
        tightest, others = np.argsort(least)[:_COMPARED], random.permutation(len(least))[:_COMPARED]
        chosen = np.concatenate((tightest, others))
        shares = random.random((len(chosen), len(self.columns)))
        shares[: len(tightest)] = shares[: len(tightest)].round()
        moves = low[chosen] + shares * (high - low)[chosen]
        moves = np.where(self.whole, moves.round(), moves)
        readings, steps = rows[chosen], [float(self.factors[c].step) for c in self.columns]
        readings[:, self.columns] += moves * np.where(self.whole, steps, self.units)
        readings = readings[self.may_show(readings)]
        ends, each = outputs(self.graph, self._codes(readings)), np.arange(len(readings))
        for part in (each, *each[:_ALONE, None]) if len(each) else ():
            answers = self.world.policies[0].run_between(readings[part])
            fits = agrees(self.world, self.graph, ends[0][part], ends[1][part], *answers)
            if not fits.all():
                reading = readings[part[fits.argmin()]].tolist()
                raise Mismatch(f"at {reading} the policy does not run as its weights say")


def _by_value(factor: Factor) -> Factor:
    """A real axis on which a code is the value itself."""
    low, step = Fraction(0), Fraction(2)
    return replace(factor, size=3, low=low, step=step, numbers=(), limits=(low, step))
