"""The Gymnasium spaces that an SB3 policy declares, read from a live space or from its pickle (which is not run)."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.observation import ObservationSpec
from stache_verify.tables import safe_pickle

_KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict")


@dataclass(frozen=True)
class Declared:
    """An observation space or an action space, as plain data."""

    kind: str  # Gymnasium's name for it
    shape: tuple[int, ...] = ()
    dtype: str = "int64"
    sizes: tuple[int, ...] = ()  # the number of values of a Discrete, or of each entry of a MultiDiscrete
    image: bool = False  # SB3's `is_image_space`
    parts: tuple[tuple[str, "Declared"], ...] = ()
    bounds: tuple[Array, Array] | None = field(default=None, compare=False)  # a Box's lows and highs

    def __str__(self) -> str:
        if self.kind == "Dict":
            return "a dict of " + ", ".join(f"{key} ({part})" for key, part in self.parts)
        if self.kind == "Discrete":
            return f"an index below {self.sizes[0]:,}"
        if self.kind == "MultiDiscrete":
            return f"an array of whole numbers below {list(self.sizes)}"
        if self.image and self.shape[0] < min(self.shape[1:]):
            return f"an image of shape {(*self.shape[1:], self.shape[0])}, or {self.shape} with channels first"
        return f"an array of {'zeros and ones of ' * (self.kind == 'MultiBinary')}shape {self.shape}"

    @property
    def width(self) -> int:
        """How many numbers the network gets, after one-hot encoding."""
        return sum(self.sizes) or math.prod(self.shape)

    @property
    def by_key(self) -> dict[str | None, "Declared"]:
        """The parts of a Dict. Any other space is its own only part, under the key None."""
        return dict(self.parts) or {None: self}

    def signature(self) -> list[object]:
        """The fields that can affect the action, for the policy's hash."""
        return [self.kind, self.shape, self.sizes, self.image, [[key, part.signature()] for key, part in self.parts]]

    def accepts(self, spec: ObservationSpec) -> bool:
        if self.kind == "Dict":
            given = dict(spec.parts)
            return set(given) == set(dict(self.parts)) and all(part.accepts(given[key]) for key, part in self.parts)
        if self.kind == "Discrete":
            return spec.kind == "index" and spec.count == self.sizes[0]
        if spec.kind != "array" or not (spec.shape == self.shape or self.transposes(spec.shape)):
            return False
        if self.kind == "Box" or spec.whole is None:
            return True
        sizes = self.sizes or (2,) * self.width
        return all(low >= 0 and high < size for (low, high), size in zip(spec.whole, sizes, strict=True))

    def transposes(self, shape: tuple[int, ...]) -> bool:
        """Whether an image of this shape has its channels last, where the policy has them first.

        An image with three equal sides is left as it is: SB3 takes it to be channels-first, in training and `predict`.
        """
        return self.image and shape != self.shape and shape == (*self.shape[1:], self.shape[0])

    def arrange(self, batch: Any) -> Array:
        """The batch in the policy's own layout. Raises PolicyError if it does not fit this space."""
        shape = getattr(batch, "shape", (0, -1))[1:]
        if self.transposes(shape):
            # Give a single image the strides that `predict` gives it: torch picks its convolution routine by them.
            return (
                batch[0].transpose(2, 0, 1).reshape(-1, *self.shape) if len(batch) == 1 else batch.transpose(0, 3, 1, 2)
            )
        if shape != self.shape:
            raise PolicyError(f"The policy's input is {self}, but the observation is not. Choose another encoding.")
        if self.sizes:
            flat = batch.reshape(len(batch), len(self.sizes))
            fits = ((flat >= 0) & (flat < self.sizes) & (flat == np.floor(flat))).all(axis=1)
            if not fits.all():
                raise PolicyError(
                    f"The policy's input is {self}, but an observation is {batch[~fits][0].tolist()}. "
                    "Make the domain's values the whole numbers that the environment gives."
                )
        return batch


def declared_space(space: Any, what: str) -> Declared:
    """Read a live space or its `safe_pickle.Record`. `what` is "observation" or "action", for messages."""
    kind, fields = _fields(space)
    if kind not in _KINDS:
        raise PolicyError(
            f"The policy's {what} space is a {kind}, which cannot be rebuilt. Give the policy as a Python function."
        )
    if kind == "Dict":
        parts = safe_pickle.mapping(fields["spaces"]).items()
        return Declared(kind, parts=tuple((str(key), declared_space(part, what)) for key, part in parts))
    if fields.get("start") is not None and (start := safe_pickle.array(fields["start"])).any():
        raise PolicyError(
            f"The policy's {what} space has start={start.tolist()}, which SB3 ignores: it counts "
            "from 0. Give the policy as a Python function that shifts exactly as your deployment does."
        )
    if kind == "Discrete":
        return Declared(kind, sizes=(int(safe_pickle.array(fields["n"]).item()),))
    shape = tuple(safe_pickle.array(fields.get("_shape", fields.get("shape"))).astype(int).tolist())
    if kind == "MultiDiscrete":
        return Declared(kind, shape, sizes=tuple(safe_pickle.array(fields["nvec"]).ravel().tolist()))
    if kind == "MultiBinary":
        return Declared(kind, shape)
    dtype = safe_pickle.dtype(fields["dtype"]) if isinstance(space, safe_pickle.Record) else fields["dtype"]
    low, high = safe_pickle.array(fields["low"]), safe_pickle.array(fields["high"])
    image = len(shape) == 3 and dtype.name == "uint8" and bool((low == 0).all() and (high == 255).all())
    return Declared(kind, shape, dtype.name, image=image, bounds=(low.copy(), high.copy()))


def _fields(space: Any) -> tuple[str, dict[str, Any]]:
    if isinstance(space, safe_pickle.Record):
        names, fields = [space.name], dict(space.state or {})
    else:
        names, fields = [f"{base.__module__}.{base.__name__}" for base in type(space).__mro__], vars(space)
    known = [name for name in names if name.startswith(("gym.spaces.", "gymnasium.spaces."))]
    return (known[0].rpartition(".")[2] if known else names[0]), fields
