"""The observations that a policy sees: the interface between domains, which make them, and policies."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from stache_verify.kernel.arrays import Array, Floats, States
from stache_verify.kernel.language.formulas import Formulas

Observations = Array | dict[str, "Observations"]  # a batch: the first axis of each array counts the states


@dataclass(frozen=True)
class ObservationSpec:
    """The form of one observation."""

    kind: Literal["array", "index", "dict"]  # "index": one integer below `count`, as in Gymnasium's Discrete
    shape: tuple[int, ...] = ()
    dtype: str = "float32"
    count: int = 0
    parts: tuple[tuple[str, "ObservationSpec"], ...] = ()
    # For an array of whole numbers, where known: the least and the greatest value of each entry, flattened.
    whole: tuple[tuple[int, int], ...] | None = None

    @cached_property
    def numbers(self) -> int:
        """How many numbers one observation holds."""
        return max(1, sum(part.numbers for _, part in self.parts) or math.prod(self.shape))

    @property
    def by_key(self) -> "dict[Any, ObservationSpec]":
        """The parts of a dict. Any other observation is its own only part, under the key None."""
        return dict(self.parts) or {None: self}

    def fold(self, rows: Array) -> Observations:
        """Reshape flat rows into a batch of this form. A row fills a dict's parts in order, each row-major."""
        if self.kind != "dict":
            return rows.reshape(len(rows), *self.shape).astype(
                np.int64 if self.kind == "index" else rows.dtype, copy=False
            )
        pieces = np.split(rows, np.cumsum([math.prod(part.shape) for _, part in self.parts])[:-1], axis=1)
        return {key: part.fold(piece) for (key, part), piece in zip(self.parts, pieces, strict=True)}

    def entries(self, observation: Any) -> Array:
        """One observation as a flat row, in the order that `fold` expects."""
        if self.parts and isinstance(observation, Mapping) and all(key in observation for key, _ in self.parts):
            return np.concatenate([np.ravel(observation[key]) for key, _ in self.parts])
        return np.ravel(observation)

    def __str__(self) -> str:
        if self.kind == "index":
            return f"an index below {self.count:,}"
        if self.kind == "dict":
            return "a dict of " + ", ".join(f"{key} ({part})" for key, part in self.parts)
        return f"a {self.dtype} array of shape {self.shape}"


class Encoder(ABC):
    """Builds the observation of a state from its factors alone."""

    name: str  # as `--encoding` takes it, and as certificates record it
    spec: ObservationSpec
    pinned = False  # whether the domain's description and `name` determine every observation; never for user's code
    # What bounds on a network need to know about the entries of the flat observation:
    separable = False  # whether each entry is a constant, a factor's value, or looked up by one factor's code
    columns: tuple[int | None, ...] | None = None  # for each, the factor whose value it is, or None (vectors only)
    formulas: Formulas | None = None  # for each, its formula in the factors' values (vectors that are not separable)
    with_parameters: Formulas | None = None  # `formulas` in the factors and then a plant's parameters, if it has any

    @abstractmethod
    def encode(self, states: States) -> Observations:
        """For a batch of valid states. The caller may change the arrays that it gets."""

    def encode_between(self, values: Floats) -> Observations | None:
        """For (n, k) values in the factors' own units, on the grid or not; None if only grid states have a meaning."""
        return None


def as_batch(observation: Any) -> Observations:
    """A batch of just this observation, which is as an environment gives it."""
    if isinstance(observation, dict):
        return {key: as_batch(part) for key, part in observation.items()}
    return np.fromiter([observation], object) if isinstance(observation, tuple) else np.array(observation)[None]


def take(observations: Observations, rows: int | slice | Array) -> Observations:
    """Some rows of a batch; for an integer, that one observation."""
    if isinstance(observations, dict):
        return {key: take(part, rows) for key, part in observations.items()}
    return observations[rows]


def count(observations: Observations) -> int:
    return count(next(iter(observations.values()))) if isinstance(observations, dict) else len(observations)
