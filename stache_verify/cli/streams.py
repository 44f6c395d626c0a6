"""Standard streams that cannot fail. One that is full, closed or no longer read costs no file and no verdict."""

import io
import logging
import os
import sys
from typing import Any, TextIO


class _Forgiving(io.FileIO):
    _failed = False

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if not (self._failed or self.fileno() == 2 or isinstance(error, BrokenPipeError)):  # `head` is no fault
                self._failed = True
                logging.getLogger("stache_verify").warning(f"Cannot write to standard output: {error.strerror}.")
            return len(data)


def make_safe() -> None:
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:  # or the next file would take a closed stream's place
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout, sys.stderr = _forgiving(sys.stdout, 1), _forgiving(sys.stderr, 2)


def _forgiving(stream: TextIO | None, descriptor: int) -> TextIO:
    """With `replace`, a console that cannot show an arrow still shows the rest."""
    if isinstance(stream, io.TextIOWrapper) and os.name == "nt" and stream.isatty():  # not a plain file there
        stream.reconfigure(errors="replace")
        return stream
    raw = io.BufferedWriter(_Forgiving(descriptor, "w", closefd=False))
    return io.TextIOWrapper(raw, stream.encoding if stream else "utf-8", "replace", line_buffering=True)
