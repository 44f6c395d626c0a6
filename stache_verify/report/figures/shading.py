"""How the squares of a policy's map are coloured and named: by action, or by a control's rounded value."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stache_verify.domains.domain import Domain
from stache_verify.kernel.arrays import Ints
from stache_verify.report.figures.palette import LEVELS
from stache_verify.report.text import clip
from stache_verify.results.policy_slice import NOT_VALID, PolicySlice
from stache_verify.space.actions import Heads

_FILLS = ("blue-fill", "green-tint", "violet-fill", "sand-fill", "red-tint", "rule")  # for the commonest actions


@dataclass(frozen=True)
class Shading:
    """The colour and name of each class of squares. A class is an action, or a range of a control's values.

    All the maps of one head or control share a `Shading`, so a colour means the same in each.
    """

    part: str | None  # the name of the head or control, if the policy has any
    names: dict[int, str]  # by class
    fills: dict[int, str]
    step: float | None = None  # for a control: its class is round(value / step) - first
    first: int = 0

    @staticmethod
    def of(domain: Domain, planes: Sequence[PolicySlice]) -> "Shading":
        if domain.controls is not None:
            return _by_value(domain.controls.names[planes[0].part], planes)
        heads = domain.action.heads if isinstance(domain.action, Heads) else ()
        factor = heads[planes[0].part] if heads else domain.action
        taken = np.concatenate([plane.actions.ravel() for plane in planes])
        actions, counts = np.unique(taken[taken != NOT_VALID], return_counts=True)
        commonest = actions[np.argsort(-counts, kind="stable")[: len(_FILLS)]]
        labels = factor.labels if factor is not None else None
        names = {action: clip(labels[action], 24) if labels else f"action {action}" for action in actions.tolist()}
        fills = dict(zip(sorted(commonest.tolist()), _FILLS, strict=False))
        return Shading(heads[planes[0].part].name if heads else None, names, fills)

    def classes(self, plane: PolicySlice) -> Ints:
        if plane.values is None or self.step is None:
            return plane.actions
        levels = np.rint(np.nan_to_num(plane.values) / self.step) - self.first
        return np.where(plane.actions == NOT_VALID, NOT_VALID, levels).astype(np.int64)


def _by_value(name: str, planes: Sequence[PolicySlice]) -> Shading:
    """Colour a control by its value, in the finest round steps that fit the palette. With both signs, 0 is palest."""
    values = np.concatenate([plane.values[plane.actions != NOT_VALID] for plane in planes if plane.values is not None])
    least, most, half = float(values.min()), float(values.max()), len(LEVELS) // 2
    if both_signs := least < 0 < most:
        most = max(most, -least)
        least = -most
    power = math.floor(math.log10(max(most - least, 1e-4 * abs(most), 1e-30) / len(LEVELS)))
    steps = (digits * 10.0**power for digits in (1, 2, 2.5, 5, 10, 20))
    step = next(step for step in steps if round(most / step) - round(least / step) < len(LEVELS))
    first = -half if both_signs else (round(least / step) + round(most / step)) // 2 - half
    names = {level: f"{(first + level) * step:z.6g}".replace("-", "−") for level in range(len(LEVELS))}
    return Shading(name, names, dict(enumerate(LEVELS)), step, first)
