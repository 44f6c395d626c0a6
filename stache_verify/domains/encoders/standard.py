"""The standard encodings, which any space has."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from stache_verify.domains.encoders.vector import VectorEncoder
from stache_verify.kernel.arrays import Array, States
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError, choices
from stache_verify.space.observation import Encoder, ObservationSpec
from stache_verify.space.space import Space

STANDARD = ("vector", "index", "one_hot_index", "one_hot")


class IndexEncoder(Encoder):
    """The state's row-major rank."""

    name = "index"
    pinned = True

    def __init__(self, space: Space) -> None:
        if space.rank_type is not np.int64:
            raise InputError(f"The domain's {space.size:,} states are too many for an index. Use a vector encoding.")
        self.space = space
        self.spec = ObservationSpec("index", dtype="int64", count=space.size)
        self.separable = _one_factor(space)

    def encode(self, states: States) -> Array:
        return self.space.rank(states)


class OneHotIndexEncoder(Encoder):
    """A vector of zeros, with a 1 at the state's rank."""

    name = "one_hot_index"
    pinned = True

    def __init__(self, space: Space) -> None:
        self.space = space
        self.spec = _one_hot_spec(self.name, space.size)
        self.separable = _one_factor(space)

    def encode(self, states: States) -> Array:
        observations = np.zeros((len(states), self.space.size), np.float32)
        observations[np.arange(len(states)), self.space.rank(states)] = 1
        return observations.reshape(len(states), *self.spec.shape)


class OneHotEncoder(Encoder):
    """A one-hot block for each factor, joined in order."""

    name = "one_hot"
    pinned = True
    separable = True

    def __init__(self, space: Space) -> None:
        self.spec = _one_hot_spec(self.name, int(space.sizes.sum()))
        self._starts = np.cumsum(space.sizes) - space.sizes

    def encode(self, states: States) -> Array:
        observations = np.zeros((len(states), math.prod(self.spec.shape)), np.float32)
        np.put_along_axis(observations, states + self._starts, 1, axis=1)
        return observations.reshape(len(states), *self.spec.shape)


def standard_encoder(space: Space, name: object) -> Encoder:
    kinds = {kind.name: kind for kind in (VectorEncoder, IndexEncoder, OneHotIndexEncoder, OneHotEncoder)}
    if spelling(name) not in kinds:
        raise InputError(f"There is no encoding {str(name)[:80]!r}. {choices(str(name), STANDARD)}")
    return kinds[spelling(name)](space)


def give_shape(encoder: Encoder, shape: Any) -> tuple[Any, ...]:
    """Make a standard encoder fill this shape, row by row. Returns the shape in the form that a certificate stores.

    If `shape` is a mapping or a list of (key, form) pairs, the observation becomes a dict. Each form is the shape of
    an array, or the number of values of a Discrete part.
    """
    pairs = list(shape.items()) if isinstance(shape, Mapping) else shape
    if isinstance(pairs, list | tuple) and pairs and all(map(_is_named, pairs)):
        return _give_parts(encoder, dict(pairs))
    sizes = _sizes(shape)
    if not isinstance(encoder, VectorEncoder | OneHotIndexEncoder | OneHotEncoder):
        raise InputError(f"The {encoder.name} encoding takes no `shape`. Remove it, or use a vector or a one-hot.")
    if math.prod(sizes) != (entries := math.prod(encoder.spec.shape)):
        raise InputError(
            f"The observation's `shape` {str(list(sizes))[:80]} does not hold the {entries:,} entries of its "
            f"{encoder.name} encoding. Give sizes whose product is {entries:,}, or change the entries."
        )
    encoder.spec = replace(encoder.spec, shape=sizes)
    return sizes


def _give_parts(encoder: Encoder, forms: dict[str, Any]) -> tuple[Any, ...]:
    if not isinstance(encoder, VectorEncoder):
        raise InputError(f"The {encoder.name} encoding cannot be divided into parts. Use a vector.")
    shapes = {key: () if _is_size(form) else _sizes(form) for key, form in forms.items()}
    if (held := sum(map(math.prod, shapes.values()))) != len(encoder.ranges):
        raise InputError(
            f"The parts in the observation's `shape` hold {held:,} entries, and its vector has "
            f"{len(encoder.ranges):,}. List in `items` the entries of each part, one part after another."
        )
    parts, end = {}, 0
    for key, shape in shapes.items():
        start, end = end, end + math.prod(shape)
        whole = tuple(filter(None, encoder.ranges[start:end]))
        if shape:
            parts[key] = ObservationSpec("array", shape, whole=whole if len(whole) == math.prod(shape) else None)
        elif whole and 0 <= whole[0][0] <= whole[0][1] < forms[key]:
            parts[key] = ObservationSpec("index", dtype="int64", count=int(forms[key]))
            encoder.indices += [column for column in encoder.columns[start:end] if column is not None]
        else:
            raise InputError(
                f"The observation's part {key!r} is an index below {forms[key]:,}, but its item is not always such a "
                f"whole number. For an array of {forms[key]:,} numbers, write [{forms[key]}]."
            )
    encoder.spec = ObservationSpec("dict", parts=tuple(parts.items()))
    return tuple([key, list(part.shape) or part.count] for key, part in parts.items())


def _sizes(shape: Any) -> tuple[int, ...]:
    if not (
        isinstance(shape, list | tuple) and 1 <= len(shape) <= limits.OBSERVATION_AXES and all(map(_is_size, shape))
    ):
        raise InputError(
            f"The observation's `shape` is {str(shape)[:80]}. Give from 1 to the limit of {limits.OBSERVATION_AXES} "
            "positive whole numbers, such as [5, 5]."
        )
    return tuple(map(int, shape))


def _is_size(number: Any) -> bool:
    return isinstance(number, Integral) and not isinstance(number, bool) and int(number) > 0


def _is_named(pair: Any) -> bool:
    return isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str)


def spelling(name: object) -> str:
    """An encoding's name in its standard spelling: lower case, with underscores."""
    return str(name).strip().lower().replace("-", "_")


def _one_factor(space: Space) -> bool:
    return int((space.sizes > 1).sum()) <= 1


def _one_hot_spec(name: str, width: int) -> ObservationSpec:
    if width > limits.OBSERVATION_ENTRIES:
        raise InputError(
            f"The encoding {name} would have {width:,} entries; the limit is {limits.OBSERVATION_ENTRIES:,}. "
            "Use another encoding, or fewer values."
        )
    return ObservationSpec("array", (width,), whole=((0, 1),) * width)
