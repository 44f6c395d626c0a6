"""Convolutions and pooling, on tensors of shape (batch, channels, *space). Here `space` is the spatial axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stache_verify.kernel.arrays import Array, Ints
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.network.readers.reductions import largest_of
from stache_verify.network.readers.tensor import MOST_MERGED, Tensor, spread


@dataclass(frozen=True)
class Window:
    """How a convolution's or a pooling's kernel slides. Each field but the last has a number for each spatial axis."""

    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    before: Sequence[int]  # the padding at the start of each axis; `after` is that at its end
    after: Sequence[int]
    overhang: bool = False  # whether a last window may reach past the padding, as with `ceil_mode`

    def positions(self, space: Sequence[int]) -> list[Ints]:
        """For each axis, the positions that each window covers."""
        found = []
        axes = zip(space, self.kernel, self.strides, self.dilations, self.before, self.after, strict=True)
        for size, kernel, stride, dilation, before, after in axes:
            last = size + after - dilation * (kernel - 1) - 1
            starts = np.arange(-before, last + 1, stride)
            if self.overhang and len(starts) and starts[-1] < last and starts[-1] + stride < size:
                starts = np.append(starts, starts[-1] + stride)
            if not len(starts):
                raise Unreadable("it has a kernel that is larger than its input")
            found.append(starts[:, None] + dilation * np.arange(kernel))
        return found


def adaptive(space: Sequence[int], outputs: Sequence[int | None]) -> list[Ints]:
    """The positions of torch's adaptive pooling, with -1 where a window is shorter than the longest."""
    found = []
    for size, wanted in zip(space, outputs, strict=True):
        edges = np.arange((wanted or size) + 1) * size
        starts, ends = edges[:-1] // (wanted or size), -(-edges[1:] // (wanted or size))
        positions = starts[:, None] + np.arange((ends - starts).max())
        found.append(np.where(positions < ends[:, None], positions, -1))
    return found


def convolve(tensor: Tensor, weight: Array, bias: Array | None, window: Window, groups: int) -> Tensor:
    """`weight` is (outputs, inputs of a group, *kernel)."""
    positions = window.positions(tensor.shape[2:])
    space, batch, outputs = [len(axis) for axis in positions], tensor.shape[0], len(weight)
    tensor.require_computable()
    tensor.source.require_room(batch * outputs * math.prod(space))
    windows = _places(tensor, positions).reshape(batch * groups, weight.shape[1], math.prod(space), -1)
    places = windows.swapaxes(2, 3).reshape(batch * groups, weight[0].size, math.prod(space))
    filters, shape = np.tile(weight.reshape(groups, outputs // groups, -1), (batch, 1, 1)), (batch, outputs, *space)
    added = spread(0 if bias is None else bias.reshape(outputs, *[1] * len(space)), shape)
    result = tensor.convolved(places, filters, added, shape, spare=2 * MOST_MERGED)
    return replace(result, terms=weight[0].size, merged=0)


def max_pool(tensor: Tensor, positions: list[Ints]) -> Tensor:
    places = _pooled(tensor, positions)
    return largest_of(tensor, np.where(places < 0, places.max(axis=-1, keepdims=True), places))


def average_pool(tensor: Tensor, positions: list[Ints], padded: Window | None = None) -> Tensor:
    """If `padded` is given, its padding counts in the divisor (`count_include_pad`)."""
    places = _pooled(tensor, positions)
    counted = places >= 0
    if padded is not None:
        ends = [size + after for size, after in zip(tensor.shape[2:], padded.after, strict=True)]
        counted = _inside([axis < end for axis, end in zip(positions, ends, strict=True)])
    return tensor.weighted(places, 1 / counted.sum(axis=-1, keepdims=True), spare=places.shape[-1])


def _pooled(tensor: Tensor, positions: list[Ints]) -> Ints:
    places = _places(tensor, positions)
    if (places < 0).all(axis=-1).any():
        raise Unreadable("it pools a window that holds only padding")
    return places


def _places(tensor: Tensor, positions: list[Ints]) -> Ints:
    """Each window's flat indices into the tensor, or -1 for padding. Shape: (batch, channels, *windows, kernel)."""
    space = tensor.shape[2:]
    tensor.source.require_room(math.prod(tensor.shape[:2]) * math.prod(axis.size for axis in positions))
    inside = _inside([(axis >= 0) & (axis < size) for axis, size in zip(positions, space, strict=True)])
    offsets = np.ravel_multi_index(_crossed(positions), space, mode="clip").reshape(inside.shape)
    planes = tensor.places().reshape(*tensor.shape[:2], -1)
    return np.where(inside, planes[:, :, offsets], -1)


def _inside(masks: list[Array]) -> Array:
    crossed = np.all(_crossed(masks), axis=0)
    return crossed.reshape(*crossed.shape[: len(masks)], -1)


def _crossed(arrays: list[Array]) -> tuple[Array, ...]:
    """Broadcast each axis's (windows, kernel) array to the shape (*windows, *kernel) of all the axes."""
    count = len(arrays)
    others = ([axis for axis in range(2 * count) if axis % count != own] for own in range(count))
    return tuple(np.broadcast_arrays(*(np.expand_dims(a, axes) for a, axes in zip(arrays, others, strict=True))))
