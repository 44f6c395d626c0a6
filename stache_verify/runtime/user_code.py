"""`file.py:name`: the one place where the user's own Python file is run, and only when the user names it."""

import atexit
import gc
import hashlib
import re
import sys
import types
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stache_verify.runtime import files, limits
from stache_verify.runtime.errors import InputError, choices
from stache_verify.runtime.overwrites import note_input

_REFERENCE = re.compile(r"(.+\.py):([^:/\\]*)", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class UserObject:
    value: Any
    name: str
    sha256: str  # of the file's text with plain line ends, so that a Windows checkout has the same one


def is_reference(text: str) -> bool:
    return _REFERENCE.fullmatch(text) is not None or text.lower().endswith(".py")


def about_to_run(folder: str) -> None:
    """Prepare for the user's code in this folder, which is added to the end of the import path.

    The program normally skips Python's garbage collection at exit. The user's code may leave a file open, which only
    that collection would flush, so it is turned on again.
    """
    atexit.unregister(gc.freeze)
    if folder not in sys.path:
        sys.path.append(folder)


def load_object(reference: str, what: str) -> UserObject:
    """Run the file afresh and take `name` or `name.attribute`."""
    match = _REFERENCE.fullmatch(reference)
    if match is None or not match[2]:
        raise InputError(f"{reference} does not say which object is the {what}. Write it as file.py:name.")
    path, name = Path(match[1]), match[2]
    source = files.decode(files.read_bytes(path, f"{what} file", limits.TEXT_FILE_BYTES), f"The {what} file {path}")
    digest = hashlib.sha256(source.encode()).hexdigest()
    module = types.ModuleType(f"_stache_user_{digest[:16]}")
    module.__file__ = str(path.resolve())
    sys.modules[module.__name__] = module
    about_to_run(folder := str(path.resolve().parent))
    try:
        exec(compile(source, module.__file__, "exec", dont_inherit=True), module.__dict__)
    except (Exception, SystemExit) as error:
        raise InputError(f"Running {path} raised {type(error).__name__}: {error}. Fix the file.") from error
    _note_modules_in(folder)
    first, *attributes = name.split(".")
    if first not in vars(module):
        public = [key for key, value in vars(module).items() if key[0] != "_" and type(value) is not types.ModuleType]
        raise InputError(f"{path} defines no {first!r}. {choices(first, public)}")
    value = vars(module)[first]
    for attribute in attributes:
        value = _attribute(value, attribute, f"{path}:{name}")
    return UserObject(value, name, digest)


def _note_modules_in(folder: str) -> None:
    """Record the modules imported from this folder as input files, so that no output overwrites them."""
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.startswith(folder) and "site-packages" not in file:
            note_input(file)


def _attribute(owner: Any, name: str, reference: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        # Names to suggest in an error: a torch module's submodules, or else the public attributes.
        own = getattr(owner, "_modules", None) or [key for key in dir(owner) if key[0] != "_"]
        raise InputError(f"In {reference}, the {type(owner).__name__} has no {name!r}. {choices(name, own)}") from None
    except Exception as error:
        raise InputError(f"Reading {reference} raised {type(error).__name__}: {error}. Fix the file.") from error
