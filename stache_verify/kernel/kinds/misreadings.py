"""Step 13: rows of a log that are stable: no misreading within the sensors' tolerances can change their action.

The misreadings of a row are a box of codes, which a split tree divides. For a sensor that errs by whole steps, a code
is a number of steps. For a real sensor, it is one of `PIECES` equal, closed intervals of the moves from -1 to 1 times
its tolerance. A factor without a tolerance has the one code 0. Invalid misreadings are bounded too.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from ..arrays import Floats, Ints, Mask
from ..covers.agreement import compare_on_readings
from ..covers.splits import walk
from ..heads import head_actions, head_columns
from ..network.bounds import margins, output_ranges
from ..network.enclosure import Claims
from ..network.inputs import Box
from ..network.rounding import OWN_ROUNDING
from ..reading import require
from ..sensors import Sensors
from ..world import World

PIECES = 2**53  # so that the ends of each are float64 numbers
_COMPARED = 64  # readings of each sort that the runtime is asked about, in each batch of rows


def moves_in(sensors: Sensors, lo: Ints, hi: Ints) -> tuple[Floats, Floats]:
    """The least and the greatest move of each sensor in boxes of codes, exactly."""
    first, last, half = lo[:, sensors.columns], hi[:, sensors.columns], PIECES // 2
    least = np.where(sensors.whole, first, (first - half) / half)
    greatest = np.where(sensors.whole, last, (last + 1 - half) / half)
    return least, greatest


def all_moves(sensors: Sensors, rows: Floats) -> tuple[Ints, Ints]:
    """For each row, the box of codes that holds all its misreadings."""
    (low, high), (lo, hi) = sensors.moves(rows), np.zeros((2, *rows.shape), np.int64)
    lo[:, sensors.columns], hi[:, sensors.columns] = low * sensors.whole, np.where(sensors.whole, high, PIECES - 1)
    return lo, hi


class StableRows:
    """A batch of rows with their actions. `sensors` must be on the world's unrounded space.

    For a controller, `amounts` say how far each control may move. Row i is stable if its claims
    `weights[i] · outputs + constants[i] > 0` hold for all its misreadings.
    """

    def __init__(
        self, world: World, sensors: Sensors, amounts: Sequence[Fraction], rows: Floats, actions: Ints
    ) -> None:
        self.world, self.sensors, self.rows = world, sensors, rows
        (self.graph,) = world.graphs(sensors.space.factors)
        require(
            set(sensors.columns) <= set(self.graph.linear), "a sensor is one-hot, or is compared in the observation"
        )
        require(sensors.space.numerical[sensors.columns].all(), "a sensor's factor is not numerical")
        require(len(amounts) == len(world.controls), "each control needs its tolerance")
        self.codes, self.readable = self._codes(rows)
        self.weights, self.constants = self._controls_stay(amounts) if world.controls else self._actions_lead(actions)

    def confirm(self, tree: object, may_show: Callable[[Floats], Mask]) -> Mask:
        """Which rows are stable. The tree has a root for each row, and its leaves are "bounded" or "open".

        `may_show` tells which readings are valid. It only chooses those on which the runtime is tested.
        """
        numbers, stable, width = list[int](), self.readable.copy(), self.rows.shape[1]
        for entry, part in walk(tree, *all_moves(self.sensors, self.rows)):
            if entry == ["bounded"]:
                numbers += [part.root, *part.lo, *part.hi]
            else:
                stable[part.root] = False
        table = np.array(numbers, np.int64).reshape(-1, 1 + 2 * width)
        if not len(table := table[stable[table[:, 0]]]):
            return stable
        owners, lo, hi = table[:, 0], table[:, 1 : 1 + width], table[:, 1 + width :]
        least = self._margins(owners, self.boxes(owners, lo, hi))
        self._compare_with_runtime(owners, *moves_in(self.sensors, lo, hi), least, may_show)
        stable[owners[~(least > 0)]] = False
        return stable

    def boxes(self, owners: Ints, lo: Ints, hi: Ints) -> Box:
        """The graph's inputs for these boxes of codes, each of which is of the row `owners[i]`."""
        low, high = moves_in(self.sensors, lo, hi)
        return Box.between(self.graph, self.moved(owners, low, -1), self.moved(owners, high, 1))

    def moved(self, owners: Ints, moves: Floats, way: int) -> Floats:
        """The graph's codes for the rows `owners` after some moves, rounded down if `way` is -1 and up if it is 1.

        The allowance for rounding is relative to both terms and not to their sum, which may be tiny if they cancel.
        """
        end, columns = self.codes[owners], self.sensors.columns
        change = moves * np.where(self.sensors.whole, 1, self.sensors.units)
        end[:, columns] += change + way * OWN_ROUNDING * (np.abs(end[:, columns]) + np.abs(change))
        return end

    def claims(self, owners: Ints) -> Claims:
        """The claims for boxes of the rows `owners`. A claim about an action must also hold by the required lead."""
        weights, constants = self.weights[owners], self.constants[owners]
        rows = np.repeat(np.arange(len(owners)), constants.shape[1])
        return Claims(rows, weights.reshape(len(rows), self.graph.network.width), constants.ravel())

    def _codes(self, rows: Floats) -> tuple[Floats, Mask]:
        """The rows as the graph takes them, and which of the rows it can take at all.

        A tabled factor must be at one of its values, and one that the policy casts to an integer must be whole. The
        codes are float64. Their rounding is within what a bound allows for its input.
        """
        codes, tabled = np.empty(rows.shape), dict(self.graph.tabled)
        for column, factor in enumerate(self.sensors.space.factors):
            if column in tabled:
                listed = {float(factor.number(code)): code for code in range(factor.size)}
                codes[:, column] = [listed.get(value, -1) for value in rows[:, column].tolist()]
            else:
                codes[:, column] = (rows[:, column] - float(factor.low)) / float(factor.number(1) - factor.number(0))
        whole = np.all(rows[:, list(self.graph.whole)] % 1 == 0, axis=1)
        readable = np.asarray(whole & np.all(codes[:, list(tabled)] >= 0, axis=1))
        return np.where(readable[:, None], codes, 0), readable

    def _actions_lead(self, actions: Ints) -> tuple[Floats, Floats]:
        sizes, picks = self.world.sizes, np.eye(self.graph.network.width)
        leaders = np.repeat(head_actions(actions, sizes) + [head.start for head in head_columns(sizes)], sizes, axis=1)
        rows, rivals = np.nonzero(leaders != np.arange(len(picks)))
        shape = len(actions), len(picks) - len(sizes)
        return (picks[leaders[rows, rivals]] - picks[rivals]).reshape(*shape, len(picks)), np.zeros(shape)

    def _controls_stay(self, amounts: Sequence[Fraction]) -> tuple[Floats, Floats]:
        """The claims that each control, and its negative, stays above its highest value at the row less its amount."""
        (low, high), picks = output_ranges(self.graph, self.codes), np.eye(self.graph.network.width)
        own, room = np.hstack((high, -low)), np.tile(np.array(amounts, float), 2)
        weights = np.broadcast_to(np.vstack((picks, -picks)), (*own.shape, len(picks)))
        return weights, room - own - OWN_ROUNDING * (np.abs(own) + room)

    def _margins(self, owners: Ints, boxes: Box) -> Floats:
        """For each box, a number that is positive only if all its claims hold."""
        world, claims = self.world, self.claims(owners)
        leads = np.full(len(claims.rows), not world.controls)
        least = margins(boxes, claims, leads, [{}] * len(boxes), world.tick, ledger=world.ledger)
        least = least.reshape(len(boxes), -1)
        if world.controls:  # the range of a final clip is sharper than its lines
            again = np.flatnonzero(~(least > 0).all(axis=1))
            low, high = output_ranges(self.graph, boxes.lo[again], boxes.hi[again])
            least[again] = np.fmax(least[again], np.hstack((low, -high)) + self.constants[owners[again]])
        return least.min(axis=1, initial=np.inf)

    def _compare_with_runtime(
        self, owners: Ints, low: Floats, high: Floats, least: Floats, may_show: Callable[[Floats], Mask]
    ) -> None:
        """Step 7, at corners of the tightest boxes and inside some others."""
        random = np.random.default_rng(0)
        tightest, others = np.argsort(least)[:_COMPARED], random.permutation(len(least))[:_COMPARED]
        chosen = np.concatenate((tightest, others))
        shares = random.random((len(chosen), low.shape[1]))
        shares[: len(tightest)] = shares[: len(tightest)].round()
        readings = self.sensors.misread(self.rows[owners[chosen]], low[chosen] + shares * (high - low)[chosen])
        readings = readings[may_show(readings)]
        compare_on_readings(self.world, self.graph, readings, self._codes(readings)[0])
