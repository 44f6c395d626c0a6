"""Distance transforms: how far each state is from a set of sources. Distance sums over factors, so each takes one pass.

A field is a flat array with an entry for each state of the product. Distances pass through invalid states too.
"""

from collections.abc import Iterator

import numpy as np

from stache_verify.kernel.arrays import Array, Mask, States, Tick, no_limit
from stache_verify.space.factor import Factor
from stache_verify.space.space import Space


def beyond(space: Space) -> int:
    """A number greater than any distance in the space."""
    return sum(factor.size for factor in space.factors)


def field_type(space: Space) -> type:
    return np.int16 if 2 * beyond(space) < np.iinfo(np.int16).max else np.int32


def axes(space: Space, frozen: tuple[int, ...]) -> Iterator[tuple[int, Factor, tuple[int, int, int]]]:
    """Each factor that varies, with the shape in which a field has it as the middle of three axes."""
    for column, (factor, stride) in enumerate(zip(space.factors, space.strides, strict=True)):
        if factor.size > 1 and column not in frozen:
            yield column, factor, (-1, factor.size, stride)


def distance_field(space: Space, sources: Mask, frozen: tuple[int, ...] = (), tick: Tick = no_limit) -> Array:
    """The distance from each state to the nearest source, or `beyond` if there is none."""
    field: Array = np.full(space.size, beyond(space), field_type(space))
    field[sources] = 0
    for _, factor, shape in axes(space, frozen):
        tick()
        lines = field.reshape(shape)
        if factor.kind == "categorical":
            np.minimum(lines, lines.min(axis=1, keepdims=True) + 1, out=lines)
        else:
            _sweep(lines, factor.kind == "cyclic")
            _sweep(lines[:, ::-1], factor.kind == "cyclic")
    return field


def _sweep(lines: Array, cyclic: bool) -> None:
    """Along the middle axis, entry i becomes the minimum over j of entry j plus the steps forward from j to i."""
    steps = np.arange(lines.shape[1], dtype=lines.dtype)[:, None]
    lines -= steps
    np.minimum.accumulate(lines, axis=1, out=lines)
    if cyclic:  # also the paths that wrap around the end
        np.minimum(lines, lines[:, -1:] + lines.shape[1], out=lines)
    lines += steps


def descends(field: Array, factor: Factor, shape: tuple[int, int, int]) -> Mask:
    """Where a step along this factor lowers the field: exactly where some nearest source differs in the factor."""
    lines = field.reshape(shape)
    if factor.kind == "categorical":
        return (lines.min(axis=1, keepdims=True) < lines).ravel()
    lower = np.zeros(lines.shape, bool)
    lower[:, 1:] = lines[:, :-1] < lines[:, 1:]
    lower[:, :-1] |= lines[:, 1:] < lines[:, :-1]
    if factor.kind == "cyclic":
        lower[:, 0] |= lines[:, -1] < lines[:, 0]
        lower[:, -1] |= lines[:, 0] < lines[:, -1]
    return lower.ravel()


def nearest_source(space: Space, field: Array, rank: int, frozen: tuple[int, ...] = ()) -> States:
    """A nearest source to a state, found by moving along each factor in turn as far as a shortest path allows."""
    for column, factor, _ in axes(space, frozen):
        stride = space.strides[column]
        code = rank // stride % factor.size
        line = field[rank - code * stride :: stride][: factor.size]
        moved = factor.distance(np.arange(factor.size), code)
        rank += (int(np.where(line + moved == line[code], moved, -1).argmax()) - code) * stride
    return space.unrank(np.array([rank]))[0]
