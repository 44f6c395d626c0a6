"""The misreadings of a row, as moves from it.

A real sensor moves from -1 to 1 times its tolerance, past the end of its range too. A sensor of whole numbers moves by
whole steps, and stays in its range. So a set of misreadings is a box of moves, and halving one is exact.
"""

from collections.abc import Mapping
from fractions import Fraction

import numpy as np

from stache_verify.runtime.errors import InputError
from stache_verify.space.arrays import Floats, Ints
from stache_verify.space.space import Space


class SensorErrors:
    def __init__(self, space: Space, tolerance: Mapping[int, Fraction]) -> None:
        self.space, self.tolerance, self.columns = space, dict(tolerance), list(tolerance)
        pairs = [(space.factors[column], amount) for column, amount in tolerance.items()]
        for factor, amount in pairs:
            if not factor.fractional and (factor.kind != "numerical" or factor.numbers or factor.labels):
                raise InputError(
                    f"{factor.name} is no evenly spaced or real quantity, so an error of some size has no meaning for "
                    "it. Leave it out of --tolerance; an audit without that flag counts changes of any factor."
                )
            if not factor.fractional and amount < factor.step:
                raise InputError(
                    f"{factor.name} has whole values, and its tolerance is less than a step. Give at least "
                    f"{factor.step}, or declare the factor with `real = true`."
                )
            factor.require_declared("--tolerance")
        self.whole = np.array([not factor.fractional for factor, _ in pairs])
        self.units = np.array([float(amount if factor.fractional else factor.step) for factor, amount in pairs])
        self._reach = np.array([1.0 if f.fractional else float(amount // f.step) for f, amount in pairs])
        self._ends = np.array([[float(f.number(0)), float(f.number(f.size - 1))] for f, _ in pairs]).T

    def __len__(self) -> int:
        return len(self.columns)

    def box(self, rows: Floats) -> tuple[Floats, Floats]:
        """The least and the greatest move of each sensor in each row."""
        first, last = ((end - rows[:, self.columns]) / self.units for end in self._ends)
        low = np.where(self.whole, np.ceil(first).clip(-self._reach, 0), -1.0)
        return low, np.where(self.whole, np.floor(last).clip(0, self._reach), 1.0)

    def readings(self, rows: Floats, moves: Floats) -> Floats:
        """In float64, and rounded towards the row where the sum would pass the tolerance."""
        true, change = rows[:, self.columns], np.where(self.whole, np.round(moves), moves) * self.units
        moved, readings = true + change, rows.copy()
        too_far = ~self.whole & (np.abs(moved - true) >= self.units)
        readings[:, self.columns] = np.where(too_far, np.nextafter(moved, true), moved)
        return readings

    def halves(self, low: Floats, high: Floats, sensors: Ints) -> tuple[Floats, Floats]:
        """Each box cut along its sensor: all the lower halves, then all the upper ones."""
        place, whole = (np.arange(len(low)), sensors), self.whole[sensors]
        middle, upper_low, lower_high = (low[place] + high[place]) / 2, low.copy(), high.copy()
        lower_high[place] = np.where(whole, np.floor(middle), middle)
        upper_low[place] = lower_high[place] + whole
        return np.vstack((low, upper_low)), np.vstack((lower_high, high))
