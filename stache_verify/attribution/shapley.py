"""The Shapley sum of any game, over all coalitions or over sampled orders of the players. Float64 throughout."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stache_verify.kernel.arrays import Floats, Mask

Worth = Callable[[Mask], Floats]  # from a (coalitions, players) mask to the value v(C) of each coalition C


@dataclass(frozen=True)
class Shares:
    values: Floats
    standard_errors: Floats | None
    empty: float
    full: float


def exact_shares(worth: Worth, players: int) -> Shares:
    """The exact Shapley values, from one evaluation of every coalition."""
    numbers = np.arange(1 << players)
    coalitions = (numbers[:, None] >> np.arange(players)) & 1 == 1
    v, sizes = worth(coalitions), coalitions.sum(axis=1)
    weights = np.array([1 / (players * math.comb(players - 1, size)) for size in range(players)])
    values = np.empty(players)
    for i in range(players):
        without = numbers[~coalitions[:, i]]
        values[i] = (weights[sizes[without]] * (v[without | 1 << i] - v[without])).sum()
    return Shares(values, None, float(v[0]), float(v[-1]))


def sampled_shares(worth: Worth, players: int, orders: int, seed: int) -> Shares:
    """Estimate the Shapley values from random orders of the players. One seed gives every game the same orders."""
    places = np.random.default_rng(seed).permuted(np.tile(np.arange(players), (orders, 1)), axis=1)
    prefixes = (places[:, None, :] < np.arange(players + 1)[:, None]).reshape(-1, players)
    packed = np.packbits(prefixes, axis=1)
    _, first, which = np.unique(packed.view(f"S{packed.shape[1]}").ravel(), return_index=True, return_inverse=True)
    v = worth(prefixes[first])[which].reshape(orders, players + 1)
    credits = np.take_along_axis(np.diff(v, axis=1), places, axis=1)
    errors = credits.std(axis=0, ddof=1) / math.sqrt(orders)
    return Shares(credits.mean(axis=0), errors, float(v[0, 0]), float(v[0, -1]))


def from_zero(worth: Worth) -> Worth:
    """The same game with v(∅) = 0, which is then never computed."""

    def shifted(coalitions: Mask) -> Floats:
        values, some = np.zeros(len(coalitions)), coalitions.any(axis=1)
        values[some] = worth(coalitions[some])
        return values

    return shifted
