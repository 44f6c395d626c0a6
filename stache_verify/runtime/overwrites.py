"""Making sure that no output file overwrites an input, or another output.

A command's outputs are known from its arguments. Its inputs are every file that it reads, which includes those that
other files name, such as an ONNX model's weights. All are read while it loads, so a clash is refused before the work.
"""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

from stache_verify.runtime.errors import InputError

PathLike = str | os.PathLike[str]

_OUTPUTS = ("output", "report", "figure", "csv", "junit", "smtlib", "vnn_result", "violations")
# These inputs may be folders, or be read only after the work has begun. So they are noted from the arguments.
_LATE_INPUTS = ("checkpoint", "states", "background", "certificate")
_DATA_SUFFIXES = (".json", ".parquet", ".arrow", ".hdf5", ".h5")  # of the files that make up an input folder


class _Files(NamedTuple):
    outputs: dict[str, PathLike]  # by the name of the argument
    inputs: set[Path]


_RUNNING: ContextVar[tuple[_Files, ...]] = ContextVar("running", default=())  # outermost first: command, task


@contextmanager
def sparing_inputs(arguments: Mapping[str, Any]) -> Iterator[set[Path]]:
    """Within the block, refuse any output in `arguments` that is also an input. Yields the set of inputs read."""
    own = _Files({}, set())
    for name, path in _paths(arguments, _OUTPUTS).items():
        require_writable(path)
        if any(_same(path, other) for other in own.outputs.values()):
            raise InputError(f"{path} is already an input or output of this command. Give another file name.")
        own.outputs[name] = path
    token = _RUNNING.set((*_RUNNING.get(), own))
    try:
        for path in _paths(arguments, _LATE_INPUTS).values():
            note_input(path)
        yield own.inputs
    finally:
        _RUNNING.reset(token)


def will_write(*names: str) -> bool:
    """Whether the running command was given any of these outputs, such as "report"."""
    return any(name in running.outputs for running in _RUNNING.get() for name in names)


def note_input(path: PathLike) -> None:
    """Record a file or a folder as an input. Raises InputError if the running command would overwrite it."""
    source = Path(os.path.realpath(path))
    for running in _RUNNING.get():
        running.inputs.add(source)
        for output in running.outputs.values():
            require_no_input(output, [source])


def require_no_input(output: PathLike, inputs: Collection[Path]) -> None:
    target = Path(os.path.realpath(output))
    is_data = target.suffix.lower() in _DATA_SUFFIXES and os.path.exists(target)
    for source in inputs:
        if _same(target, source) or (is_data and target.is_relative_to(source)):
            raise InputError(f"{output} is already an input, and writing it would lose that. Give another file name.")


def require_writable(path: PathLike) -> None:
    """Refuse an output path before the work starts rather than after it."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Give a file name.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {target.parent} does not exist. Create it first.")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: permission denied. Choose another place.")


def _paths(arguments: Mapping[str, Any], names: Collection[str]) -> dict[str, PathLike]:
    return {name: arguments[name] for name in names if isinstance(arguments.get(name), str | os.PathLike)}


def _same(one: PathLike, other: PathLike) -> bool:
    """Whether two paths name one file, through hard or symbolic links too. A device such as /dev/null never clashes."""
    if os.path.exists(one) and os.path.exists(other):
        return os.path.samefile(one, other) and not Path(one).is_char_device()
    return os.path.realpath(one) == os.path.realpath(other)
