"""An affine step in which each result depends on few inputs. As a matrix it would be nearly all zeros."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...arrays import Floats, Ints, aranges, grouped
from .affine import Affine, as_rows, joined

_HELD = 1 << 17  # the most gathered values at a time, so that they stay in the processor's cache
_SMALL = 1 << 12  # a matrix with up to this many entries is always quicker
_GATHER = 32  # gathering a value takes about as long as this many products in a matrix


@dataclass(frozen=True, eq=False, kw_only=True)
class Convolution(Affine):
    """Result (g, f, p) is its bias, plus the sum over t of `weight[g, f, t]` times the input at `places[g, t, p]`.

    That is the filter f of the group g, at the position p. A copy, a scaling or a pooling has a group for each result.
    The index `inputs`, one past the last input, is padding and stands for 0. No sum may read any other input twice.
    """

    name = "convolution"
    places: Ints  # (groups, terms, positions). `weight` is (groups, filters, terms)
    inputs: int

    def cheapest(self) -> Affine:
        """This step, or the same as a matrix if that is quicker."""
        if len(self.bias) * self.inputs > max(_SMALL, _GATHER * self.places.size + 2 * self.products):
            return self
        matrix = np.zeros((len(self.bias), self.inputs + 1))
        results = np.arange(len(matrix)).reshape(*self.weight.shape[:2], 1, -1)
        matrix[results, self.places[:, None]] = self.weight[..., None]
        return Affine(matrix[:, :-1].copy(), self.bias, self.exact, self.spare)

    @property
    def input_width(self) -> int:
        return self.inputs

    @property
    def products(self) -> int:
        return self.weight.size * self.places.shape[2]

    @cached_property
    def fan_in(self) -> int:
        return int(self._convolved(np.ones(self.inputs), (self.weight != 0) * 1.0).max())

    @cached_property
    def column_sizes(self) -> Floats:
        return self.absolute.backward(np.ones(len(self.bias)))

    def evaluate(self, *operands: Floats) -> Floats:
        result = self._convolved(joined(operands), self.weight.astype(operands[0].dtype, copy=False))
        result += self.bias.astype(result.dtype, copy=False)
        return result

    def forward(self, values: Floats) -> Floats:
        return self._convolved(values, self.weight)

    def forward_sizes(self, sizes: Floats) -> Floats:
        return self._convolved(sizes, self.sizes)

    def backward(self, weights: Floats) -> Floats:
        def scattered(columns: Floats) -> Floats:
            results, filters = columns.reshape(*self.weight.shape[:2], -1), self.weight.transpose(0, 2, 1)
            terms = (filters * results if filters.shape[2] == 1 else filters @ results).reshape(self.places.size, -1)
            total = np.zeros((self.inputs, terms.shape[1]))
            for own, places in self._rounds:
                total[places] += terms[own]
            return total

        return self._by_columns(scattered, weights, self.inputs, np.float64)

    @cached_property
    def _rounds(self) -> list[tuple[Ints, Ints]]:
        """Groups of (terms, the inputs that they read), without padding. No group has an input twice, so `+=` works."""
        places = self.places.ravel()
        order = np.argsort(places, kind="stable")[: np.count_nonzero(places < self.inputs)]
        turns = aranges(np.bincount(places[order]))
        return [(order[own], places[order[own]]) for _, own in grouped(turns)]

    def _convolved(self, values: Floats, weight: Floats) -> Floats:
        def gathered(columns: Floats) -> Floats:
            padded = np.zeros((self.inputs + 1, columns.shape[1]), weight.dtype)
            padded[:-1] = columns
            terms = padded.take(self.places, axis=0).reshape(*self.places.shape[:2], -1)
            found = weight @ terms if weight.shape[1] > 1 else np.einsum("gt,gtp->gp", weight[:, 0], terms)
            return found.reshape(len(self.bias), -1)

        return self._by_columns(gathered, values, len(self.bias), weight.dtype.type)

    def _by_columns(self, apply: Callable[[Floats], Floats], values: Floats, width: int, dtype: type) -> Floats:
        """Run `apply` on batches of `values`, transposed to (entries, rows) so that gathers read contiguous memory."""
        rows, step = as_rows(values), max(8, _HELD // self.places.size)
        result: Floats = np.empty((len(rows), width), dtype)
        for start in range(0, len(rows), step):
            result[start : start + step] = apply(rows[start : start + step].T).T
        return result.reshape(*values.shape[:-1], width)
