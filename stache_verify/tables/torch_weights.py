"""The tensors in a file that `torch.save` wrote, read without torch and without running its pickle."""

import io
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array, Floats
from stache_verify.tables import safe_pickle

# NumPy's type for each kind of storage. It has no bfloat16, so that is read as uint16: the upper half of a float32.
_TYPES = {"FloatStorage": "f4", "DoubleStorage": "f8", "HalfStorage": "f2", "BFloat16Storage": "u2"}
_OLD_FORMAT = 0x1950A86A20F9469CFC6C  # the magic number that starts a file from before torch 1.6


@dataclass(frozen=True)
class SavedTensor:
    """A tensor is a view of a storage, which is a flat array that several tensors may share."""

    storage: str
    dtype: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def values(self, storage: bytes, byte_order: str) -> Floats:
        """A float32 copy."""
        numbers: Array = np.frombuffer(storage, byte_order + self.dtype)
        last = self.offset + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        if min((self.offset, *self.shape, *self.strides)) < 0 or (self.size and last >= len(numbers)):
            raise ValueError("a tensor lies outside its storage")
        strides = [stride * numbers.itemsize for stride in self.strides]
        view = np.lib.stride_tricks.as_strided(numbers[self.offset :], self.shape, strides)
        if self.dtype == "u2":
            return (view.astype(np.uint32, order="C") << 16).view(np.float32)
        with np.errstate(over="ignore"):
            return view.astype(np.float32, order="C")


def saved_tensors(state_dict: Any) -> dict[str, SavedTensor]:
    """The tensors of an unpickled state dict. Raises one of `safe_pickle.MALFORMED` if it holds anything else."""
    tensors = {name: _tensor(value) for name, value in safe_pickle.mapping(state_dict).items()}
    if any(type(name) is not str for name in tensors):
        raise ValueError("expected names")
    return tensors


def _tensor(value: Any) -> SavedTensor:
    if value.name == "torch._utils._rebuild_parameter":
        value = value.args[0]
    storage, offset, shape, strides, _, _ = value.args  # a seventh argument would say that the values are negated
    _, kind, key, _, _, *part = storage.args
    whole = all(type(number) is int for number in (offset, *shape, *strides))
    if value.name != "torch._utils._rebuild_tensor_v2" or not whole or any(part):
        raise ValueError("expected a plain tensor")
    return SavedTensor(str(key), _TYPES[kind.name.removeprefix("torch.")], offset, tuple(shape), tuple(strides))


def read_old_format(content: bytes) -> tuple[dict[str, SavedTensor], dict[str, bytes]]:
    """The tensors, and each storage's bytes by key, from a file before torch 1.6: five pickles, then the storages."""
    stream = io.BytesIO(content)
    mark, _, _, state_dict, keys = (safe_pickle.unpickle_next(stream) for _ in range(5))
    if mark != _OLD_FORMAT:
        raise ValueError("expected a file from torch.save")
    tensors, storages = saved_tensors(state_dict), {}
    widths = {tensor.storage: np.dtype(tensor.dtype).itemsize for tensor in tensors.values()}
    for key in keys:
        storages[key] = stream.read(int.from_bytes(stream.read(8), "little") * widths[key])
    return tensors, storages
