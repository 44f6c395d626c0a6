"""Standard streams that ignore write errors, so that a full disk or a closed pipe loses no file and no exit code."""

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
            # Warn once, and only about stdout. A broken pipe is normal, as with `| head`, and gets no warning.
            if not (self._failed or self.fileno() == 2 or isinstance(error, BrokenPipeError)):
                self._failed = True
                logging.getLogger("stache_verify").warning(f"Cannot write to standard output: {error.strerror}.")
            return len(data)


def make_safe() -> None:
    # Point any closed standard stream at the null device. Otherwise the next file opened would get its descriptor.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout, sys.stderr = _forgiving(sys.stdout, 1), _forgiving(sys.stderr, 2)


def _forgiving(stream: TextIO | None, descriptor: int) -> TextIO:
    """The stream, made to ignore write errors and to replace characters that its encoding lacks."""
    # A Windows console cannot be written to like a file, so it keeps its own stream.
    if isinstance(stream, io.TextIOWrapper) and os.name == "nt" and stream.isatty():
        stream.reconfigure(errors="replace")
        return stream
    raw = io.BufferedWriter(_Forgiving(descriptor, "w", closefd=False))
    return io.TextIOWrapper(raw, stream.encoding if stream else "utf-8", "replace", line_buffering=True)
