"""A policy's hash: the same in every process, on every machine, and however the policy was packed."""

import dis
import functools
import hashlib
import inspect
import types
from collections.abc import Callable

import numpy as np

_DEPTH = 4  # how far to follow functions that close over functions


def digest(*parts: object) -> str:
    """SHA-256 of arrays, bytes, text, numbers and nested sequences of them."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            little = np.ascontiguousarray(part, part.dtype.newbyteorder("<"))
            label, content = f"{little.dtype.str}{part.shape}", little.tobytes()
        elif isinstance(part, tuple | list):
            label, content = "list", digest(*part).encode()
        elif isinstance(part, bytes):
            label, content = "bytes", part
        else:
            label, content = "text", repr(part).encode()
        total.update(f"{label}:{len(content)}:".encode())
        total.update(content)
    return total.hexdigest()


def code_digest(function: Callable[..., object], depth: int = _DEPTH) -> str:
    """Hash a callable or a class by its name, its code, and the plain values that were bound into it."""
    if isinstance(function, functools.partial):
        bound = (*function.args, *(item for pair in sorted(function.keywords.items()) for item in pair))
        return digest(code_digest(function.func, depth), [_fingerprint(value, depth) for value in bound])
    if isinstance(function, types.MethodType):
        return digest(code_digest(function.__func__, depth), type(function.__self__).__qualname__)
    if isinstance(function, types.FunctionType):
        values = (*(function.__defaults__ or ()), *_closure(function))
        return digest(function.__qualname__, _text(function), [_fingerprint(value, depth) for value in values])
    kind = function if isinstance(function, type) else type(function)
    methods = [value for _, value in sorted(vars(kind).items()) if isinstance(value, types.FunctionType)]
    return digest(kind.__qualname__, getattr(function, "__name__", ""), [_text(method) for method in methods])


def _text(function: types.FunctionType) -> object:
    """What to hash: the source, which is the same in every Python version, or else the bytecode.

    A lambda always gives its bytecode, since its source is a whole line that other lambdas may share.
    """
    if function.__code__.co_name != "<lambda>":
        try:
            return inspect.getsource(function.__code__)
        except (OSError, TypeError, SyntaxError):
            pass
    return _fingerprint(function.__code__, 0)


def _closure(function: types.FunctionType) -> list[object]:
    """The values in the function's closure, except those that it assigns to, such as a count of its calls."""
    rebound = {step.argval for step in dis.get_instructions(function) if step.opname == "STORE_DEREF"}
    values = []
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if name not in rebound and cell != types.CellType():
            values.append(cell.cell_contents)
    return values


def _fingerprint(value: object, depth: int) -> object:
    if value is None or isinstance(value, int | float | str | bytes):
        return value
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return np.asarray(value)
    if isinstance(value, tuple):
        return [_fingerprint(item, depth) for item in value]
    if isinstance(value, frozenset):
        return sorted(digest(_fingerprint(item, depth)) for item in value)
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, _fingerprint(value.co_consts, depth)]
    if isinstance(value, types.FunctionType | functools.partial) and depth:
        return code_digest(value, depth - 1)
    return type(value).__qualname__
