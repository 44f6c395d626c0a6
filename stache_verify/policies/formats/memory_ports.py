"""The inputs by which a network gets its memory, and the outputs by which it passes that on to the next step."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stache_verify.kernel.arrays import Array, Floats
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.network.readers.source import GraphInput
from stache_verify.network.readers.tensor import Tensor
from stache_verify.network.remembered import remembered
from stache_verify.runtime.errors import PolicyError, choices

Shape = tuple[int | None, ...]  # None stands for an axis of any size
Pairs = dict[str, str]  # for each input that is memory, the output that it gets at the next step

_DIRECTIONS = frozenset(("in", "ins", "input", "out", "outs", "output", "prev", "next", "new", ""))


class Slot(NamedTuple):
    """One tensor of the memory: input `name` takes it, `output` gives its next value. None in `shape` is the batch."""

    name: str
    output: str
    shape: Shape
    dtype: str

    def shape_for(self, rows: int) -> tuple[int, ...]:
        return tuple(size or rows for size in self.shape)

    @property
    def batch_axis(self) -> int:
        return self.shape.index(None) if None in self.shape else 0


@dataclass(frozen=True, eq=False)
class MemoryPorts:
    """Converts between a network's memory tensors (`slots`) and one float64 row that has their entries in turn."""

    slots: tuple[Slot, ...]
    first: Floats

    @staticmethod
    def of_zeros(slots: Sequence[Slot]) -> "MemoryPorts":
        return MemoryPorts(tuple(slots), np.zeros(sum(math.prod(slot.shape_for(1)) for slot in slots)))

    @property
    def takes_batches(self) -> bool:
        return all(slot.shape.count(None) == 1 for slot in self.slots)

    @property
    def assumption(self) -> str:
        own = (slot.name if slot.name == slot.output else f"{slot.name} (from {slot.output})" for slot in self.slots)
        start = "the values that it had when it was loaded" if self.first.any() else "zeros"
        return f"The policy's memory is {' and '.join(own)}. It starts each episode at {start}."

    def split(self, memory: Floats) -> list[Array]:
        """The memory inputs of a batch, one new array for each slot. `memory` has a row for each observation."""
        arrays = []
        for slot, part in zip(self.slots, self._parts(memory), strict=True):
            before = math.prod(slot.shape_for(1)[: slot.batch_axis])
            turned = part.reshape(len(memory), before, -1).swapaxes(0, 1)
            arrays.append(turned.reshape(slot.shape_for(len(memory))).astype(slot.dtype, order="C"))
        return arrays

    def joined(self, arrays: Sequence[Array], rows: int) -> Floats:
        """The inverse of `split`, for the outputs."""
        parts = []
        for slot, array in zip(self.slots, arrays, strict=True):
            if array.shape != slot.shape_for(rows):
                raise PolicyError(
                    f"The policy's memory {slot.name} has the shape {slot.shape_for(rows)}, but its next value, "
                    f"{slot.output}, has {array.shape}. Keep its shape the same, or pair them otherwise with --memory."
                )
            turned = array.reshape(math.prod(array.shape[: slot.batch_axis]), rows, -1).swapaxes(0, 1)
            parts.append(turned.reshape(rows, -1))
        return np.hstack(parts, dtype=np.float64)

    def start(self, source: GraphInput) -> list[Tensor]:
        """The memory as symbolic tensors, one for each slot, from which a reader builds the network's graph."""
        if source.rows > 1:
            raise Unreadable(f"it has memory and a fixed batch of {source.rows:,} (export it with a batch of 1)")
        if others := [slot for slot in self.slots if slot.dtype != "float32"]:
            raise Unreadable(f"its memory {others[0].name} is {others[0].dtype}, not float32")
        whole = remembered(source, self.first)
        parts = zip(self.slots, self._parts(whole.entries), strict=True)
        return [whole.picked(entries.reshape(slot.shape_for(1))) for slot, entries in parts]

    def _parts(self, memory: Array) -> list[Array]:
        return np.split(memory, np.cumsum([math.prod(slot.shape_for(1)) for slot in self.slots])[:-1], axis=-1)


def read_pairs(given: object) -> Pairs:
    """From --memory's text, such as "h_in=h_out,c_in=c_out", or from a dict."""
    entries = [*given.items()] if isinstance(given, Mapping) else [part.split("=") for part in str(given).split(",")]
    pairs = {str(entry[0]).strip(): str(entry[1]).strip() for entry in entries if len(entry) == 2}
    if not pairs or len(set(pairs.values())) != len(entries):
        raise PolicyError(
            f"--memory is {given!r:.80}. Give each input with an output of its own, as in h_in=h_out,c_in=c_out."
        )
    return pairs


def pair_up(
    inputs: Mapping[str, Shape], outputs: Mapping[str, Shape | None], given: Pairs | None, most: int, chosen: str | None
) -> Pairs:
    """Pair each memory input with the output that has its next value. If pairs are `given`, they are only checked.

    Otherwise up to `most` pairs of equal shapes are guessed: first by their names, then by position from the last.

    `chosen` is the output that gives the action, if the user said so. An output's shape is None if it is not declared.
    """

    def fit(name: str, output: str) -> bool:
        return _alike(inputs[name], outputs[output] or inputs[name])

    for name, output in (given or {}).items():
        for what, word, known in (("input", name, inputs), ("output", output, outputs)):
            if word not in known:
                raise PolicyError(f"--memory names the {what} {word!r}, which the policy lacks. {choices(word, known)}")
        if not fit(name, output):
            raise PolicyError(
                f"--memory pairs {name}, of shape {inputs[name]}, with {output}, of shape {outputs[output]}. "
                "Pair each input with the output that has its next value."
            )
    if given is not None:
        return {name: given[name] for name in inputs if name in given}

    def by_name(name: str, output: str) -> bool:
        return bool(_stem(name)) and _stem(name) == _stem(output) and fit(name, output)

    def by_shape(name: str, output: str) -> bool:
        return output != chosen and outputs[output] is not None and fit(name, output)

    pairs: Pairs = {}
    for fits in (by_name, by_shape):
        for name in reversed([*inputs]):
            free = [output for output in outputs if output not in pairs.values() and fits(name, output)]
            if free and name not in pairs and len(pairs) < most:
                pairs[name] = free[-1]
    return {name: pairs[name] for name in inputs if name in pairs}


def _alike(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(None in sizes or sizes[0] == sizes[1] for sizes in zip(a, b, strict=True))


def _stem(name: str) -> list[str]:
    """The words of a name, without those such as "in", "out" and "next": ["h"] for both h_in and h_out."""
    return [word for word in re.split(r"[\W_]", name.lower()) if word not in _DIRECTIONS]
