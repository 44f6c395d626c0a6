"""P2 and P3: sets of real states, and how they are cut and folded. Nothing is lost to rounding."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..bounds import OWN
from ..reading import require

Array = Any

LEAST = 1e-290  # more than underflow can lose
_SKEW = 2.0**-40


def rounding(size: Array, terms: int) -> Array:
    """More than a float64 sum of so many products can lose, if their sizes add up to `size`."""
    return OWN * (terms + 16) * size + LEAST


class Zonotopes(NamedTuple):
    """Set i is centre[i] + e @ generators[i] for every e from -1 to 1, give or take radius[i]."""

    centre: Array  # (n, variables)
    generators: Array  # (n, g, variables)
    radius: Array

    @property
    def rows(self) -> int:
        return len(self.centre)

    @property
    def reach(self) -> Array:
        return np.einsum("igv->iv", np.abs(self.generators)) + self.radius

    def at(self, rows: Array) -> "Zonotopes":
        return Zonotopes(*(part[rows] for part in self))


def joined(parts: Sequence[Zonotopes]) -> Zonotopes:
    return Zonotopes(*map(np.concatenate, zip(*parts, strict=True)))


def spanned(centre: Array, half_edges: Array, size: Array) -> Zonotopes:
    """Parallelepipeds, with k more generators for their own rounding from terms up to `size`."""
    count, width = centre.shape
    generators = np.empty((count, 2 * width, width))
    generators[:, :width] = half_edges
    generators[:, width:] = np.eye(width) * rounding(size, width)[:, None]
    return Zonotopes(centre, generators, np.zeros_like(centre))


def with_variables(sets: Zonotopes, centre: Array, slopes: Array, error: Array) -> Zonotopes:
    """Further variables, each with a new generator for its error."""
    (count, _, width), new = sets.generators.shape, error.shape[-1]
    more = Zonotopes(*(np.pad(a, [(0, 0)] * (a.ndim - 1) + [(0, new)]) for a in sets))
    more.centre[:, width:], more.generators[:, :, width:] = centre, slopes
    own = np.zeros((count, new, width + new))
    own[:, np.arange(new), width + np.arange(new)] = error
    return more._replace(generators=np.concatenate((more.generators, own), axis=1))


def cut(sets: Zonotopes, constants: Array, slopes: Array) -> tuple[Zonotopes, Array]:
    """P2. Sets that keep every e with constants + slopes @ e <= 0, and whether there may be one.

    At its best corner a constraint has some room. No one e can use up more than all of it.
    """
    steepness, known = np.abs(slopes), slopes.shape[2]
    fall = steepness.sum(axis=2)
    room = fall - constants + rounding(fall + np.abs(constants), known)
    allowed = room[:, :, None] / np.maximum(steepness, LEAST) + OWN
    high = np.min(allowed - 1, axis=1, where=slopes > 0, initial=1)
    low = np.max(1 - allowed, axis=1, where=slopes < 0, initial=-1)
    empty = (room < 0).any(axis=1) | (low > high).any(axis=1)
    centre = sets.centre + np.einsum("ig,igv->iv", (high + low) / 2, sets.generators)
    radius = sets.radius + rounding(np.abs(sets.centre) + sets.reach, known)
    return Zonotopes(centre, sets.generators * (high - low)[:, :, None] / 2, radius), ~empty


def folded(sets: Zonotopes, units: Array, kept: int) -> Zonotopes:
    """P3. The first k generators stay, and so may the last `kept`. A box holds all the rest.

    Any orthogonal axes would do for the box. These follow the last box, as in Lohner's method.
    """
    total, width = sets.generators.shape[1:]
    first, errors, last = np.split(sets.generators, [width, max(2 * width, total - kept)], axis=1)
    errors, radius = errors / units, np.eye(width) * (sets.radius / units)[:, None]
    axes = np.linalg.qr((errors[:, :width] + radius).mT).Q
    require((np.abs(axes @ axes.mT - np.eye(width)) <= _SKEW / 16).all(), "a set has no bounds")
    halves = np.einsum("igv->iv", np.abs(np.hstack((errors, radius)) @ axes))
    halves += _SKEW * (total + width) * halves.sum(axis=1)[:, None] + LEAST
    box = halves[:, :, None] * axes.mT * units
    return Zonotopes(sets.centre, np.hstack((first, box, last)), np.zeros_like(sets.radius))
