"""Step 13: how far sensor error can move a policy's outputs in the rows of a log, and which rows keep their action.

The misreadings of a row are a box of codes, which a split tree divides. For a sensor that errs by whole steps, a code
is a number of steps. For a real sensor, it is one of `PIECES` equal, closed intervals of the moves from -1 to 1 times
its tolerance. A factor without a tolerance has the one code 0. Invalid misreadings are bounded too.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, Mask, batches
from ..covers.readings import compare_on_readings
from ..covers.splits import walk
from ..heads import head_actions, head_columns
from ..network.enclosure import PLAIN, Choices, Claims, Enclosure, Least
from ..network.inputs import Box, Zonotope
from ..network.rounding import OWN_ROUNDING, own_rounding
from ..reading import require
from ..sensors import Sensors
from ..world import World

PIECES = 2**53  # how many intervals a real sensor's error is divided into; few enough that each end is a float64
_COMPARED = 64  # in each batch of rows, the runtime is tested at this many corners and this many inner points
_PAIRED = 12  # in a head with more scores than this, each score is paired only with the leader, to save work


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


class Gaps:
    """The differences between outputs ("gaps") that are bounded. How far they can fall gives the deviation.

    Each gap is listed with its negative, so rises are covered too. A control is paired with 0. Scores are paired within
    each head, whose leader (the row's action) is listed first.
    """

    def __init__(self, heads: Sequence[int], controls: int) -> None:
        self.heads, self.controls, self.width = list(heads), controls, controls or sum(heads)
        self._starts = np.array([head.start for head in head_columns(heads)], np.int64)
        pairs, self._all_pairs = [(j, self.width) for j in range(controls)], max(heads, default=0) <= _PAIRED
        for start, size in zip(self._starts.tolist(), heads, strict=True):
            rivals = range(start + 1, start + size)
            pairs += [(start, rival) for rival in rivals] + list(combinations(rivals if self._all_pairs else (), 2))
        self._pairs = np.array(pairs + [pair[::-1] for pair in pairs], np.int64).reshape(-1, 2)
        self.leads: Mask = np.isin(self._pairs[:, 0], self._starts)  # the gaps by which a leader beats a rival

    def __len__(self) -> int:
        return len(self._pairs)

    def values(self, outputs: Floats, actions: Ints) -> Floats:
        """(n, gaps): each gap in these outputs, for rows with these actions."""
        padded, (first, second) = np.column_stack((outputs, np.zeros(len(outputs)))), self._pairs.T
        ordered = np.take_along_axis(padded, self._order(actions), axis=1)
        return ordered[:, first] - ordered[:, second]

    def weights(self, actions: Ints) -> Floats:
        """(n, gaps, outputs): the coefficients of each gap, for rows with these actions."""
        picks, order = np.eye(self.width + 1, self.width), self._order(actions)
        return picks[order[:, self._pairs[:, 0]]] - picks[order[:, self._pairs[:, 1]]]

    def deviations(self, falls: Floats) -> Floats:
        """From bounds on how far each gap falls: (n, controls) bounds on the controls' moves, or (n, 1) for scores."""
        if self.controls:
            return np.maximum(falls[:, : self.controls], falls[:, self.controls :])
        # The difference of two rivals' scores is the difference of their gaps to the leader.
        return falls.max(axis=1, keepdims=True, initial=0) * (1 if self._all_pairs else 2)

    def _order(self, actions: Ints) -> Ints:
        """Each row's output columns, with each head's leader swapped to its front. An extra last column means 0."""
        order, rows = np.tile(np.arange(self.width + 1), (len(actions), 1)), np.arange(len(actions))[:, None]
        if self.heads:
            leaders = head_actions(actions, self.heads) + self._starts
            order[rows, leaders], order[:, self._starts] = self._starts, leaders
        return order


class GapBounds(NamedTuple):
    """Bounds on the gaps in some boxes of misreadings. `falls` and `slack` are (boxes, gaps)."""

    falls: Floats  # an upper bound on how far each gap drops below its value at the true row
    slack: Floats  # if all of a box's entries here are positive, the action is kept throughout that box
    claims: Claims  # `claims` and `least` tell the search where to split
    least: Least


class MisreadRows:
    """A batch of rows with their actions. `sensors` must be on the world's unrounded space.

    For a controller, `amounts` say how far each control may move in a stable row. Without them no row is stable.
    """

    def __init__(
        self, world: World, sensors: Sensors, amounts: Sequence[Fraction], rows: Floats, actions: Ints
    ) -> None:
        self.world, self.sensors, self.rows, self.actions = world, sensors, rows, actions
        (self.graph,) = world.graphs(sensors.space.factors)
        require(
            set(sensors.columns) <= set(self.graph.linear), "a sensor is one-hot, or is compared in the observation"
        )
        require(sensors.space.numerical[sensors.columns].all(), "a sensor's factor is not numerical")
        require(len(amounts) in (0, len(world.controls)), "each control needs its tolerance")
        self.gaps = Gaps(world.sizes, len(world.controls))
        require(self.gaps.width == self.graph.network.width, "it is not known how many actions there are")
        self.codes, self.readable = self._codes(rows)
        self.room = np.tile(np.array(amounts, float), 2) if amounts else -np.inf  # how far each gap may fall
        self.batch = self.graph.batch(2**18 * len(self.graph.matrix) // max(len(self.graph.matrix), len(self.gaps)), 1)

    def confirm(
        self, tree: object, may_show: Callable[[Floats], Mask], choices: Choices = PLAIN
    ) -> tuple[Floats, Mask]:
        """Upper bounds on each row's deviations, and which rows are stable.

        The tree has a root for each row. A row with a leaf that is not "bounded" gets infinite bounds. `may_show`
        tells which readings are valid. It only chooses those on which the runtime is tested.
        """
        numbers, whole, width = list[int](), self.readable.copy(), self.rows.shape[1]
        for entry, part in walk(tree, *all_moves(self.sensors, self.rows)):
            if entry == ["bounded"]:
                numbers += [part.root, *part.lo, *part.hi]
            else:
                whole[part.root] = False
        table = np.array(numbers, np.int64).reshape(-1, 1 + 2 * width)
        table = table[whole[table[:, 0]]]
        return self._conclude(table[:, 0], table[:, 1 : 1 + width], table[:, 1 + width :], may_show, choices)

    def confirm_unsplit(self, may_show: Callable[[Floats], Mask], choices: Choices | None) -> tuple[Floats, Mask]:
        """As `confirm`, with one box for each row. Without `choices`, by the quicker and looser forward pass alone."""
        owners = np.flatnonzero(self.readable)
        return self._conclude(owners, *all_moves(self.sensors, self.rows[owners]), may_show, choices)

    def _conclude(
        self, owners: Ints, lo: Ints, hi: Ints, may_show: Callable[[Floats], Mask], choices: Choices | None
    ) -> tuple[Floats, Mask]:
        """Bound these boxes. Box i is of the row `owners[i]`, and a row's boxes, if any, hold all its misreadings."""
        falls, slack = np.empty((len(owners), len(self.gaps))), np.empty(len(owners))
        with np.errstate(all="ignore"):
            for part in batches(np.arange(len(owners)), self.batch):
                self.world.tick()
                boxes = self.boxes(owners[part], lo[part], hi[part])
                enclosure = Enclosure(self.graph.network, boxes, choices or PLAIN)
                if choices is None:
                    falls[part], slacks = self._by_forward_pass(owners[part], boxes, enclosure)
                else:
                    falls[part], slacks, *_ = self.bound(owners[part], enclosure)
                slack[part] = slacks.min(axis=1, initial=np.inf)
        deviations = self.gaps.deviations(falls)
        if len(owners):
            closest = np.where(slack > 0, slack, np.inf) if (slack > 0).any() else -deviations.max(axis=1)
            self._compare_with_runtime(owners, *moves_in(self.sensors, lo, hi), closest, may_show)
        proved, stable = np.full((len(self.rows), deviations.shape[1]), np.inf), np.zeros(len(self.rows), bool)
        proved[owners], stable[owners] = 0, True
        np.maximum.at(proved, owners, deviations)
        stable[owners[~(slack > 0)]] = False
        return proved, stable

    def bound(self, owners: Ints, enclosure: Enclosure) -> GapBounds:
        """Bounds on the gaps, from the `enclosure` of some boxes. Box i holds misreadings of the row `owners[i]`."""
        least, claims, found = self._least(owners, enclosure)
        falls = np.nextafter(self.at_true_rows[owners] - least, np.inf)
        return GapBounds(falls, self._slack(least, falls, enclosure), claims, found)

    def _by_forward_pass(self, owners: Ints, boxes: Box, enclosure: Enclosure) -> tuple[Floats, Floats]:
        """The `falls` and `slack` of boxes that hold their true rows.

        Throughout a box, every run's gap is within a radius of one linear function. So from the true row the gap falls
        by at most what that function does, plus twice the radius.
        """
        output, weights, linear = enclosure.output, self.gaps.weights(self.actions[owners]), self.graph.linear
        slopes, true_move = weights @ output.forms.transpose(0, 2, 1), (self.codes[owners] - boxes.anchor)[:, linear]
        places = np.repeat(np.arange(len(owners)), len(self.gaps))
        below_anchor = boxes.fall(places, slopes.reshape(len(places), len(self.graph.matrix))).reshape(slopes.shape[:2])
        above_anchor = np.einsum("ngf,nf->ng", slopes[..., : len(linear)], true_move)
        radii = output.radius + own_rounding(output.scale, len(self.graph.matrix))
        radius = np.einsum("ngo,no->ng", np.abs(weights), radii)
        least = np.einsum("ngo,no->ng", weights, output.base) - below_anchor - radius
        known = enclosure.finite[:, None] & np.isfinite(least)
        falls = np.where(known, above_anchor + below_anchor + 2 * radius, np.inf)
        return falls, self._slack(np.where(known, least, -np.inf), falls, enclosure)

    def _slack(self, least: Floats, falls: Floats, enclosure: Enclosure) -> Floats:
        if self.world.controls:
            return np.asarray(self.room - falls)
        lead = enclosure.required_lead[:, None] * (1 + OWN_ROUNDING)
        return np.where(self.gaps.leads, least - lead, np.inf)

    @cached_property
    def at_true_rows(self) -> Floats:
        """(rows, gaps): an upper bound on each gap in any float32 run at the row itself."""
        lowest = np.empty((len(self.rows), len(self.gaps)))
        for rows in batches(np.arange(len(self.rows)), self.batch):
            self.world.tick()
            box = Box.between(self.graph, self.codes[rows], self.codes[rows])
            # The same points, without the linear forms that only a box needs.
            points = Zonotope(box.base, box.forms[:, :0], box.scale, 0)
            lowest[rows] = self._least(rows, Enclosure(self.graph.network, points))[0]
        return -np.roll(lowest, len(self.gaps) // 2, axis=1)

    def boxes(self, owners: Ints, lo: Ints, hi: Ints) -> Box:
        """The graph's inputs for these boxes of codes. Box i holds misreadings of the row `owners[i]`."""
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

    def _least(self, owners: Ints, enclosure: Enclosure) -> tuple[Floats, Claims, Least]:
        """(sets, gaps): a lower bound on each gap, with the claims and the backward pass that it comes from."""
        weights = self.gaps.weights(self.actions[owners]).reshape(-1, self.gaps.width)
        claims = Claims(np.repeat(np.arange(len(owners)), len(self.gaps)), weights, np.zeros(len(weights)))
        found, output = enclosure.least(claims), enclosure.output
        # After a final clip or tanh, the outputs' intervals are often tighter than the linear bounds. Each sum has at
        # most two terms that are not zero, so it is rounded only once.
        ends = (weights * np.where(weights > 0, output.low[claims.rows], output.high[claims.rows])).sum(axis=1)
        least = np.fmax(found.bound, np.where(enclosure.finite[claims.rows], np.nextafter(ends, -np.inf), -np.inf))
        return least.reshape(len(owners), len(self.gaps)), claims, found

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

    def _compare_with_runtime(
        self, owners: Ints, low: Floats, high: Floats, least: Floats, may_show: Callable[[Floats], Mask]
    ) -> None:
        """Step 7: compare runtime and graph at corners of the boxes with the lowest `least`, and inside some others."""
        random = np.random.default_rng(0)
        tightest, others = np.argsort(least)[:_COMPARED], random.permutation(len(least))[:_COMPARED]
        chosen = np.concatenate((tightest, others))
        shares = random.random((len(chosen), low.shape[1]))
        shares[: len(tightest)] = shares[: len(tightest)].round()
        readings = self.sensors.misread(self.rows[owners[chosen]], low[chosen] + shares * (high - low)[chosen])
        readings = readings[may_show(readings)]
        compare_on_readings(self.world, self.graph, readings, self._codes(readings)[0])
