"""Searching for the joint bias, a constant error in every sensor, that loses most return. This proves nothing.

A bias has a sign for each sensor. The search compares biases on a few other seeds. Its first guess and its best are
then measured on the simulation's seeds, so that picking the luckiest of many does not inflate the loss.
"""

from functools import cache

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.kernel.arrays import Floats, Ints
from stache_verify.kernel.sensors import Sensors
from stache_verify.results.simulation import JointBias, Simulation
from stache_verify.runtime.budget import STOPS
from stache_verify.runtime.pace import Pace
from stache_verify.tasks.common.player import Episode, Player, playing
from stache_verify.tasks.simulate.faults import losses
from stache_verify.tasks.simulate.faulty_sensors import biased

_SEARCH_SEEDS = 4
_SWEEPS = 2  # how often the search tries to reverse each sensor's sign
_PUSHED = 6  # the most outputs for which the first guesses include the biases that move that output furthest

Signs = tuple[float, ...]


def costliest_bias(
    subject: Subject, env: str | None, sensors: Sensors, simulation: Simulation, trends: Floats
) -> tuple[JointBias | None, str | None]:
    """The costliest bias that was found, and why the search ended early, if it did.

    `simulation` has each sensor's faults alone. `trends[s, o]` is positive if output o rises when sensor s reads high.
    """
    drops = {(fault.sensor, fault.fault): fault.drop for fault in simulation.faults}
    leanings = np.array([drops[name, "high"] - drops[name, "low"] for name in _names(sensors)])
    first, found, stopped = _signs(leanings), [], None
    subject.budget.stage("searching for the costliest joint bias")
    try:
        with playing(subject, subject.oracle, env) as player:
            found.append(_measured(player, sensors, first, simulation))
            after = simulation.played[-1].seed + 1
            seeds = range(after, after + min(_SEARCH_SEEDS, simulation.episodes))
            if (best := _search(player, sensors, _guesses(first, trends), np.argsort(abs(leanings)), seeds)) != first:
                found.append(_measured(player, sensors, best, simulation))
    except STOPS as stop:
        stopped = subject.budget.stopped_by(stop)
    return max(found, key=lambda bias: bias.drop, default=None), stopped


def _guesses(first: Signs, trends: Floats) -> list[Signs]:
    """Biases to start from: `first`, those that raise one output most, and the opposite of each."""
    pushes = trends.T[np.argsort(-np.abs(trends).sum(axis=0))[:_PUSHED]]
    return list(dict.fromkeys(_signs(way * np.array(each)) for each in (first, *pushes) for way in (1, -1)))


def _search(player: Player, sensors: Sensors, guesses: list[Signs], order: Ints, seeds: range) -> Signs:
    """From the costliest guess, reverse one sensor's sign at a time, in this `order`, wherever that costs more."""

    @cache
    def total(signs: Signs) -> float:
        pace.advance()
        return sum(_returns(player, sensors, signs, list(seeds)))

    with player.oracle.budget.following(Pace(len(guesses) + _SWEEPS * len(order), "biases")) as pace:
        best = min(guesses, key=total)
        for sensor in order.tolist() * _SWEEPS:
            best = min(best, (*best[:sensor], -best[sensor], *best[sensor + 1 :]), key=total)
    return best


def _measured(player: Player, sensors: Sensors, signs: Signs, simulation: Simulation) -> JointBias:
    returns = _returns(player, sensors, signs, [each.seed for each in simulation.played])
    steps = np.where(sensors.whole, np.array(sensors.reach)[sensors.columns], 1)
    bias = dict(zip(_names(sensors), (np.array(signs) * steps * sensors.units).tolist(), strict=True))
    return JointBias(bias, **losses(returns, simulation.played))


def _returns(player: Player, sensors: Sensors, signs: Signs, seeds: list[int]) -> list[float]:
    misreading = biased(sensors, player.space, np.array(signs))
    return [player.play(Episode(seed), misreading).total for seed in seeds]


def _signs(leanings: Floats) -> Signs:
    return tuple(np.where(leanings < 0, -1.0, 1.0).tolist())


def _names(sensors: Sensors) -> list[str]:
    return [sensors.space.names[column] for column in sensors.columns]
