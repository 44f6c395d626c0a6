"""The errors that the product raises on purpose. Each message gives the cause and the remedy."""

import difflib
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral


class StacheError(Exception):
    """The root of the errors that reach the user."""


class InputError(StacheError, ValueError):
    """Something that the user gave cannot be used (exit 2)."""


class PolicyError(InputError):
    """The policy cannot be loaded faithfully, or misbehaved when asked (exit 2)."""


class InternalError(StacheError):
    """Two parts of the product disagree, so no answer is given (exit 4)."""


class MissingLibrary(InputError):
    """The job needs a library that is not installed (exit 2)."""


@contextmanager
def needing(work: str, library: str, package: str | None = None) -> Iterator[None]:
    """Wrap an import in this, so that its failure reads "<work> needs <library>" and says what to install."""
    try:
        yield
    except ImportError:
        raise MissingLibrary(f"{work} needs {library}. Install it with: pip install {package or library}") from None


@contextmanager
def prefixed(place: str) -> Iterator[None]:
    """Start the message of any InputError with `place`, such as a file's path or "In the property 'safe'"."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def choices(word: str, known: Iterable[str]) -> str:
    """The remedy for an unknown name: the closest known name, if any is close, and a list of the first 20."""
    names = list(known)
    folded = {name.casefold(): name for name in names[:2000]}
    close = difflib.get_close_matches(word[:200].casefold(), folded, n=1)
    listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return (f"Did you mean {folded[close[0]]!r}? " if close else "") + f"Use one of: {listed}."


def require_whole(flag: str, value: object, low: int, high: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        upper = "" if high == math.inf else f" to {high:,}"
        raise InputError(f"--{flag} is {value!r:.80}. Give a whole number from {low:,}{upper}.")


def cause_of(error: Exception) -> str:
    """An operating system's error in words, without its number and its path."""
    return (getattr(error, "strerror", None) or str(error)).lower()


def printable(text: str) -> str:
    """The text with control characters escaped: XML forbids them, and a terminal would obey them."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
