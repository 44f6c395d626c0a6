"""Turn the kernel's error about an expression into an InputError for the user."""

from collections.abc import Iterator
from contextlib import contextmanager

from stache_verify.kernel.language.source import BadExpression
from stache_verify.runtime.errors import InputError, choices


@contextmanager
def as_input_errors() -> Iterator[None]:
    try:
        yield
    except BadExpression as error:
        raise InputError(f"{error} {choices(*error.options)}" if error.options else str(error)) from None
