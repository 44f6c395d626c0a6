"""P2 and P3: zonotopes, which hold sets of real states, and two operations on them.

Cutting shrinks a set to where some linear constraints may hold. Folding (order reduction) replaces many generators by a
few that enclose them. All arithmetic is float64, and every result is widened by more than its rounding.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, Mask
from ..network.rounding import OWN_ROUNDING, UNDERFLOW, own_rounding

_SKEW = 2.0**-40  # how far the axes of a fold may be from orthogonal, with room to spare
_NEGLIGIBLE = 1e-6  # errors below this share of a variable's width are mere rounding
_PARALLEL = 0.97  # the least squared cosine between two generators that are merged


class Folding(NamedTuple):
    """Hints for `Zonotopes.folded`. A proof states them, and any values are sound."""

    units: Floats  # a typical size of each factor. Angles are measured after dividing by it
    kept: int  # how many of the newest generators are kept unchanged
    largest: int = 0  # if not 0, `units` and `kept` are ignored, and this many of the largest generators are kept


@dataclass(frozen=True)
class Zonotopes:
    """Set i is `centre[i] + e @ generators[i]` for every e from -1 to 1, give or take `radius[i]`.

    Between steps the radius is 0. For k factors, the first k generators span the piece or cell in which the run began.
    The others hold the errors and disturbances so far.
    """

    centre: Floats  # (n, variables)
    generators: Floats  # (n, g, variables)
    radius: Floats

    @staticmethod
    def spanned(centre: Floats, edges: Floats, size: Floats) -> "Zonotopes":
        """Parallelepipeds with these half edges. `size` bounds the terms that they were computed from, for rounding."""
        count, width = centre.shape
        errors = own_rounding(size, width)[:, None] * np.eye(width)
        generators = np.concatenate([np.broadcast_to(edges, (count, width, width)), errors], axis=1)
        return Zonotopes(centre, generators, np.zeros(centre.shape))

    @staticmethod
    def joined(parts: Sequence["Zonotopes"]) -> "Zonotopes":
        """Sets with fewer generators than the others get generators of length 0."""
        centre, radius = np.concatenate([p.centre for p in parts]), np.concatenate([p.radius for p in parts])
        generators, start = np.zeros((len(centre), max(p.generators.shape[1] for p in parts), centre.shape[1])), 0
        for part in parts:
            generators[start : (start := start + len(part)), : part.generators.shape[1]] = part.generators
        return Zonotopes(centre, generators, radius)

    def __len__(self) -> int:
        return len(self.centre)

    def __getitem__(self, rows: Ints | Mask | slice) -> "Zonotopes":
        return Zonotopes(self.centre[rows], self.generators[rows], self.radius[rows])

    @property
    def reach(self) -> Floats:
        return np.einsum("igj->ij", np.abs(self.generators)) + self.radius

    @property
    def finite(self) -> Mask:
        return np.asarray(np.isfinite(self.centre + self.generators.sum(axis=1) + self.radius).all(axis=1))

    def variables(self, columns: Sequence[int]) -> "Zonotopes":
        """The sets with just these variables. One that is listed twice gets a copy."""
        return Zonotopes(self.centre[:, columns], self.generators[:, :, columns], self.radius[:, columns])

    @property
    def boxes(self) -> Floats:
        """A row for each set: the low corner of the box around it, then the high corner."""
        reach = self.reach
        return np.hstack([self.centre - reach, self.centre + reach])

    def extended(self, centre: Floats, slopes: Floats, error: Floats) -> "Zonotopes":
        """The sets with further variables: `centre + e @ slopes`, each with its `error` as a generator of its own."""
        (count, old, width), new = self.generators.shape, centre.shape[1]
        generators = np.zeros((count, old + new, width + new))
        generators[:, :old, :width], generators[:, :old, width:] = self.generators, slopes
        generators[:, old:, width:] = error[:, None] * np.eye(new)
        return Zonotopes(np.hstack([self.centre, centre]), generators, np.hstack([self.radius, np.zeros(centre.shape)]))

    def cut(self, constants: Floats, slopes: Floats) -> tuple["Zonotopes", Mask]:
        """Smaller sets that keep every point where `constants + slopes @ e <= 0`, and whether there may be one.

        Each set has c constraints: the arrays have the shapes (n, c) and (n, c, g). Each entry of e loses the part of
        its range in which a constraint fails whatever the other entries are.
        """
        sizes = np.abs(slopes)
        total = sizes.sum(axis=2)
        room = total - constants + own_rounding(total + np.abs(constants), sizes.shape[2])
        length = room[:, :, None] / np.maximum(sizes, UNDERFLOW) + OWN_ROUNDING
        low = np.where(slopes < 0, 1 - length, -1).max(axis=1, initial=-1)
        high = np.where(slopes > 0, length - 1, 1).min(axis=1, initial=1)
        empty = (room < 0).any(axis=1) | (low > high).any(axis=1)
        centre = self.centre + np.einsum("ig,igj->ij", (low + high) / 2, self.generators)
        radius = self.radius + own_rounding(np.abs(self.centre) + self.reach, sizes.shape[2])
        return Zonotopes(centre, self.generators * ((high - low) / 2)[:, :, None], radius), ~empty

    def folded(self, folding: Folding) -> "Zonotopes":
        """Enclosing sets with no radius and few generators. The generators that are not kept are replaced by a box.

        That box turns with the flow (Lohner's QR method), since one along the fixed axes would grow at every rotation.
        """
        (units, kept, largest), (count, total, width) = folding, self.generators.shape
        if largest:
            return self.reduced(largest)
        first_kept = max(2 * width, total - kept)
        errors, own = self.generators[:, width:first_kept] / units, (self.radius / units)[:, None] * np.eye(width)
        axes = np.linalg.qr((errors[:, :width] + own).transpose(0, 2, 1))[0]
        box = _box(np.concatenate([errors, own], axis=1), axes) * units
        generators = np.concatenate([self.generators[:, :width], box, self.generators[:, first_kept:]], axis=1)
        return Zonotopes(self.centre, generators, np.zeros((count, width)))

    def reduced(self, largest: int) -> "Zonotopes":
        """A fold that keeps the `largest` error generators. The rest are merged into those, or put in a rotated box.

        Sizes are compared with each variable scaled to the width of its own errors. A variable with next to no errors,
        such as a parameter, is set apart first: mixed with the others, its errors would grow at every fold.
        """
        count, _, width = self.generators.shape
        errors = np.concatenate([self.generators[:, width:], self.radius[:, None] * np.eye(width)], axis=1)
        if errors.shape[1] > largest + width:
            total = np.einsum("igj->ij", np.abs(errors))
            least = _NEGLIGIBLE * (self.reach + 0.01 * (1 + np.abs(self.centre)))
            scale, apart = (total + least)[:, None], total < least
            scaled = np.nan_to_num(errors / scale) * ~apart[:, None]  # a NaN is in the scale too, and so in the result
            rows, order = np.arange(count)[:, None], np.argsort(-np.einsum("igj,igj->ig", scaled, scaled), axis=1)
            kept, rest = _absorbed(scaled[rows, order[:, :largest]], scaled[rows, order[:, largest:]])
            aside = apart * total / scale[:, 0] + own_rounding(np.full(total.shape, 4 * width), errors.shape[1])
            rest = np.concatenate([rest, np.nan_to_num(aside)[:, None] * np.eye(width)], axis=1)
            errors = np.concatenate([kept, _box(rest, np.linalg.eigh(rest.mT @ rest).eigenvectors)], axis=1) * scale
        return Zonotopes(self.centre, np.concatenate([self.generators[:, :width], errors], axis=1), 0 * self.radius)


def _absorbed(kept: Floats, rest: Floats) -> tuple[Floats, Floats]:
    """Where a generator r of `rest` is nearly parallel to a kept one k, move its part along k into k. Returns both.

    This is sound since e * r = e * a * k + e * (r - a * k) for any number a. No r may be longer than any k.
    """
    if not kept.shape[1]:
        return kept, rest
    dots = rest @ kept.mT
    shares = dots / (np.einsum("igj,igj->ig", kept, kept)[:, None] + _NEGLIGIBLE**4)
    along = shares * dots  # the square of each part's length
    nearest = np.arange(kept.shape[1]) == along.argmax(axis=2)[:, :, None]
    shares *= nearest & (along > _PARALLEL * np.einsum("igj,igj->ig", rest, rest)[:, :, None])
    return kept * (1 + np.einsum("irg->ig", np.abs(shares)))[:, :, None], rest - shares @ kept


def _box(generators: Floats, axes: Floats) -> Floats:
    """The half edges of a box that holds the generators' sums. The columns of `axes` are its directions.

    Any orthogonal axes are sound. If the computed ones are not orthogonal, the box is NaN.
    """
    _, total, width = generators.shape
    lengths = np.einsum("igj->ij", np.abs(generators @ axes))
    lengths += _SKEW * (width + total) * lengths.sum(axis=1, keepdims=True) + UNDERFLOW
    lengths[~(np.abs(axes @ axes.mT - np.eye(width)) <= _SKEW / 16).all(axis=(1, 2))] = np.nan
    return np.asarray(axes.mT * lengths[:, :, None])
