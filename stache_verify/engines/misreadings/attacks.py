"""Which misreadings to try: each sensor alone, then all at once in their worst directions, then gradient steps.

Each attempt tries to lower a gap: one score minus another, or a control or its negative (see the kernel's `Gaps`).
"""

import numpy as np

from stache_verify.engines.attack.attack import AttackEffort, attack
from stache_verify.engines.attack.margin import Margin
from stache_verify.engines.bounds.threats import Threats
from stache_verify.engines.misreadings.flips import Flips
from stache_verify.kernel.arrays import Floats, Ints, Mask, batches
from stache_verify.kernel.kinds.misreadings import PIECES, MisreadRows, all_moves, moves_in
from stache_verify.kernel.sensors import Sensors

_CLIMB = AttackEffort(draws=0, starts=1, gradient_steps=3, local_steps=0, first_step=1)
_LAST_TRY = AttackEffort(draws=64, starts=2, gradient_steps=4, local_steps=0, first_step=1)
_ATTACKED = 1 << 12  # misreadings that `seek_flips` draws in one batch
# Gradient steps are taken for each row's `_CLIMBED` gaps that fell most, and for any gap that fell by `_CONTENDER`
# times the largest move in any row. For scores, only `_MOST_CLIMBS` gaps in each batch of rows get them.
_CLIMBED, _CONTENDER, _MOST_CLIMBS = 2, 0.8, 64


class RowAttack:
    """The first attack on every row. It also finds what each sensor, and each of the `groups` of them, does alone."""

    def __init__(self, flips: Flips, groups: Mask) -> None:
        """`groups` is a (groups, sensors) mask of the sensors that belong to each group."""
        self.flips, self.groups, sensors = flips, groups, len(flips.sensors.columns)
        self.by_sensor = np.zeros((sensors, len(flips.largest)))  # the largest moves, as in `Flips.largest`
        self.by_group = np.zeros((len(groups), len(flips.largest)))
        # (sensors, outputs): how much higher each output is at a high reading than at a low one, summed over the rows
        self.trends: Floats = np.zeros((sensors, 1))

    @property
    def batch(self) -> int:
        """How many rows to attack at a time."""
        flips = self.flips
        each = (2 * len(flips.sensors.columns) + len(flips.gaps)) * (flips.rows.shape[1] + len(flips.gaps))
        return int(np.clip(2**20 // each, 1, 4096))

    def attack(self, rows: Ints, model: MisreadRows | None) -> None:
        """`model` holds the same rows, if the policy has a graph."""
        flips, count = self.flips, len(self.flips.gaps)
        gains, ends = self._each_sensor(rows)
        if not count or np.isnan(flips.outputs[rows]).all():  # the policy shows no scores
            return
        corners, promise = np.where(gains >= 0, ends, 0), np.einsum("ngs->ng", gains.clip(0))
        for group, members in enumerate(self.groups):  # each gap is tried only in its most promising row
            best = gains[:, :, members].clip(0).sum(axis=2).argmax(axis=0)
            tried = flips.attempt(rows[best], corners[best, np.arange(count)] * members)
            self.by_group[group] = np.maximum(self.by_group[group], tried.deviations.max(axis=0))
        places, gaps = np.nonzero(self._promising(rows, promise) if model else np.ones(promise.shape))
        changes = flips.attempt(rows[places], corners[places, gaps]).changes
        if model is not None:
            falls = np.full(promise.shape, -np.inf)
            falls[places, gaps] = -flips.gaps.values(changes, flips.actions[rows[places]])[np.arange(len(gaps)), gaps]
            self._climb(rows, model, falls, corners)

    def _promising(self, rows: Ints, promise: Floats) -> Mask:
        """(rows, gaps): where to try all sensors' worst errors at once. `promise` is the sum of their single effects.

        For controls, every gap is tried. For scores, only the most promising, and any by which the action may be lost.
        """
        flips = self.flips
        if flips.gaps.controls:
            return np.ones(promise.shape, bool)
        chosen = flips.gaps.leads & (2 * promise >= flips.gaps.values(flips.outputs[rows], flips.actions[rows]))
        chosen[np.arange(len(rows)), promise.argmax(axis=1)] = True
        return chosen

    def _each_sensor(self, rows: Ints) -> tuple[Floats, Floats]:
        """Try each sensor alone, at its lowest and its highest reading.

        Returns two (rows, gaps, sensors) arrays: the larger of each gap's two falls, and the sensor error behind it.
        """
        flips, ends = self.flips, np.stack(self.flips.sensors.moves(self.flips.rows[rows]), axis=2)
        shape, owners = ends.shape, np.repeat(rows, ends[0].size)
        tried = flips.attempt(owners, (ends[..., None] * np.eye(shape[1])[:, None]).reshape(len(owners), -1))
        flips.table.alone[rows] = tried.flips.reshape(shape).any(axis=2)
        self.by_sensor = np.maximum(self.by_sensor, tried.deviations.reshape(*shape, -1).max(axis=(0, 2)))
        changes = tried.changes.reshape(*shape, flips.gaps.width)
        if changes.size:
            self.trends = self.trends + (changes[:, :, 1] - changes[:, :, 0]).sum(axis=0)
        falls = -flips.gaps.values(tried.changes, flips.actions[owners]).reshape(*shape, len(flips.gaps))
        moves = np.where(falls[:, :, 0] >= falls[:, :, 1], ends[:, :, :1], ends[:, :, 1:])
        return np.maximum(falls[:, :, 0], falls[:, :, 1]).transpose(0, 2, 1), moves.transpose(0, 2, 1)

    def _climb(self, rows: Ints, model: MisreadRows, falls: Floats, corners: Floats) -> None:
        """For the gaps that fell most, take gradient steps from `corners`, where each sensor has its worst error."""
        flips = self.flips
        chosen = (falls > 0) & (falls >= _CONTENDER * np.resize(flips.largest, falls.shape[1]))
        np.put_along_axis(chosen, np.argsort(-falls, axis=1)[:, :_CLIMBED], True, axis=1)
        places, gaps = np.nonzero(chosen)
        if not flips.gaps.controls:
            largest = np.argsort(-falls[places, gaps], kind="stable")[:_MOST_CLIMBS]
            places, gaps = places[largest], gaps[largest]
        weights = flips.gaps.weights(model.actions)[places, gaps, None]
        margin = _margin(model, places, weights, np.zeros((len(places), 1)))
        lo, hi = all_moves(flips.sensors, model.rows[places])
        *_, best = attack(margin, lo, hi, _CLIMB, guesses=_codes(flips.sensors, corners[places, gaps], lo, hi))
        flips.attempt(rows[places[best.owners]], _moves(flips.sensors, best.states))


def seek_flips(flips: Flips, rows: Ints, model: MisreadRows | None) -> None:
    """A longer attack on these rows. `model` holds the same rows; without one, there are only random draws."""
    for places in batches(np.arange(len(rows)), _ATTACKED // _LAST_TRY.draws):
        (lo, hi), margin = all_moves(flips.sensors, flips.rows[rows[places]]), None
        if model is not None:
            gaps, actions = flips.gaps, model.actions[places]
            if gaps.controls:
                constants = model.room - gaps.values(flips.outputs[rows[places]], actions)
            else:
                constants = np.tile(np.where(gaps.leads, 0, np.inf), (len(places), 1))
            margin = _margin(model, places, gaps.weights(actions), constants)
        *_, last = found = list(attack(margin, lo, hi, _LAST_TRY, guesses=(lo + hi) // 2))
        for states, owners, _ in (found[0].bad, last) if margin else (last,):
            flips.attempt(rows[places[owners]], _moves(flips.sensors, states))


def _margin(model: MisreadRows, places: Ints, weights: Floats, constants: Floats) -> Margin:
    """In box i of an attack, the least of `weights[i] · outputs + constants[i]` at a misreading of row `places[i]`."""
    count = constants.shape[1]
    each = Threats((), np.arange(count)[:, None], np.ones((1, count), bool), weights, constants)

    def codes(states: Ints, owners: Ints) -> Floats:
        return model.moved(places[owners], moves_in(model.sensors, states, states)[0], 0)

    return Margin(model.graph, lambda _, owners: each[owners], codes)


def _moves(sensors: Sensors, states: Ints) -> Floats:
    """From the attack's codes to sensor errors. A code stands for a tiny interval, of which this is the outer end."""
    low, high = moves_in(sensors, states, states)
    return np.where(high > -low, high, low)


def _codes(sensors: Sensors, moves: Floats, lo: Ints, hi: Ints) -> Ints:
    """From sensor errors to the attack's codes."""
    codes = np.zeros(lo.shape, np.int64)
    codes[:, sensors.columns] = np.where(sensors.whole, moves, (moves.clip(-1, 1) + 1) * (PIECES // 2))
    return codes.clip(lo, hi)
