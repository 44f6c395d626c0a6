"""Reading a pickle without running it.

Every name in the pickle becomes an inert `Record` that only remembers what it was given. Nothing is imported and
nothing that the file names is called, not even NumPy: arrays are rebuilt here from their bytes.
"""

import io
import pickle
import pickletools
import re
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array

# What a damaged or unexpected pickle can raise, here or in whoever looks into its records.
MALFORMED = (
    pickle.PickleError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    EOFError,
    OverflowError,
    RecursionError,
)


class Record:
    """A subclass stands for a name in the pickle, and an instance for the result of calling that name."""

    name = ""
    args: tuple[Any, ...]
    state: Any
    items: dict[Any, Any]

    def __new__(cls, *args: Any, **_: Any) -> "Record":
        record = super().__new__(cls)
        record.args, record.state, record.items = args, None, {}
        return record

    def __call__(self, *args: Any) -> "Record":
        return Record(*args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def extend(self, values: Any) -> None:
        """Discard the items of a list-like object: nothing that we need is stored in one."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[Record]:
        return type("Record", (Record,), {"name": f"{module}.{name}"})

    def persistent_load(self, reference: Any) -> Record:
        """A reference to data outside the pickle, such as a tensor's numbers."""
        return Record(*reference)


def unpickle(data: bytes) -> Any:
    return unpickle_next(io.BytesIO(data))


def unpickle_next(stream: io.BytesIO) -> Any:
    """Read one pickle, and leave the stream just after it."""
    start, length = stream.tell(), len(stream.getvalue())
    # This pass checks every length against the data, so that a damaged one cannot ask for huge amounts of memory.
    for opcode, argument, _ in pickletools.genops(stream):
        if opcode.name.startswith("EXT") or (opcode.name.endswith("PUT") and int(argument or 0) > length):
            raise pickle.UnpicklingError(f"unexpected {opcode.name}")
    return _Unpickler(io.BytesIO(stream.getvalue()[start : stream.tell()])).load()


def name_of(value: Any) -> str:
    """The dotted name of a pickled class or function. One that was pickled as code has only its own short name."""
    if isinstance(value, type) and issubclass(value, Record):
        return value.name
    if not isinstance(value, Record):
        return f"{value!r:.80}"
    if "skeleton_class" in value.name:
        return str(value.args[1])
    return "a function pickled as code" if value.name.startswith("cloudpickle") else value.name


def attributes(value: Any) -> Any:
    """The attributes of an object that is live or pickled, by name."""
    return value.state if isinstance(value, Record) else vars(value)


def mapping(value: Any) -> dict[Any, Any]:
    """A pickled dict or OrderedDict as a dict, in the saved order."""
    if isinstance(value, Record) and value.name == "collections.OrderedDict":
        return dict(*value.args) | value.items
    if not isinstance(value, dict):
        raise ValueError("expected a dict")
    return value


def dtype(value: Any) -> np.dtype[Any]:
    if value.name != "numpy.dtype" or not re.fullmatch(r"[biuf][1248]", value.args[0]):
        raise ValueError("expected a type of numbers")
    return np.dtype(value.args[0]).newbyteorder(">" if value.state[1] == ">" else "<")


def array(value: Any) -> Array:
    """An array from a number, a list of numbers, or a NumPy array or scalar that is live or pickled."""
    if isinstance(value, int | float | np.ndarray | np.generic):
        return np.asarray(value)
    if isinstance(value, list | tuple):
        return np.array([array(item).item() for item in value])
    maker = value.name.rpartition(".")[2] if value.name.startswith("numpy.") else None
    if maker == "scalar":
        (kind, data), shape, order = value.args, (), "C"
    elif maker == "_frombuffer":
        data, kind, shape, order = value.args
    elif maker == "_reconstruct":
        _, shape, kind, fortran, data = value.state
        order = "F" if fortran else "C"
    else:
        raise ValueError("expected an array")
    if isinstance(data, Record) and data.name == "_codecs.encode":  # how protocol 2 writes bytes
        data = data.args[0].encode("latin-1")
    numbers = np.frombuffer(data, dtype(kind)).reshape(shape, order="F" if order == "F" else "C")
    return numbers.astype(numbers.dtype.newbyteorder("="), order="C")
