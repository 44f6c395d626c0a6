"""What every command does around its task: notices, progress, files, the printed result and the exit code."""

import json
import logging
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import typer

from stache_verify.runtime import signals
from stache_verify.runtime.budget import Progress
from stache_verify.runtime.errors import InputError

log = logging.getLogger("stache_verify")

EXIT_CODES = {
    **dict.fromkeys(("proved", "accepted", "same", "tested", "passed"), 0),
    **dict.fromkeys(("violated", "rejected", "changed", "failed"), 1),
    "unknown": 3,
}

_QUIET_SECONDS = 1.0  # a run shorter than this shows no progress
_LOG_SECONDS = 10.0  # between progress lines where stderr is not a terminal


class Output(NamedTuple):
    path: Path | None  # None if it was not asked for
    what: str
    write: Callable[[Path], None]


def figure_path(path: Path | None) -> Path | None:
    """Refuse a figure's file name with an unknown suffix, as soon as the flag is read."""
    if path is not None:
        from stache_verify.report.exports.figure_file import require_figure_path

        require_figure_path(path)
    return path


@contextmanager
def working() -> Iterator[Progress]:
    """Show progress on stderr. Meanwhile anything that the user's code or a library prints goes there too."""
    live, width = sys.stderr.isatty(), shutil.get_terminal_size().columns - 3
    shown = time.monotonic() + (_QUIET_SECONDS if live else _LOG_SECONDS)

    def progress(text: str) -> None:
        nonlocal shown
        if time.monotonic() >= shown:
            shown = time.monotonic() + (0.2 if live else _LOG_SECONDS)
            print(f"\x1b[K{text[:width]} …\r" if live else f"{text} …\n", end="", file=sys.stderr, flush=True)

    with _stdout_to_stderr():
        try:
            yield progress
        finally:
            if live:
                print("\x1b[K", end="", file=sys.stderr, flush=True)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    sys.stdout.flush()
    stdout, descriptor = sys.stdout, os.dup(1)
    sys.stdout = sys.stderr
    os.dup2(2, 1)
    try:
        yield
    finally:
        stdout.flush()
        os.dup2(descriptor, 1)
        os.close(descriptor)
        sys.stdout = stdout


def finish(
    result: Any,
    as_json: bool,
    *,
    certificate: Path | None = None,
    report: Path | None = None,
    figure: Path | None = None,
    junit: Path | None = None,
    others: Iterable[Output] = (),
    exit_code: int | None = None,
) -> NoReturn:
    """Print the result, write the files that were asked for, and exit by its status unless a code is given."""
    with signals.held():
        _print(result, as_json)
        if certificate is not None and (call := result.context.call) is not None:
            result = replace(result, context=replace(result.context, call=replace(call, certificate=str(certificate))))
        usual = [
            Output(certificate, "Certificate", lambda path: result.save_certificate(path)),
            Output(junit, "JUnit results", lambda path: result.save_junit(path)),
            Output(report, "Report", lambda path: result.save_report(path)),
            Output(figure, "Figure", lambda path: result.save_figure(path)),
        ]
        _write_all([*others, *usual])
    raise typer.Exit(EXIT_CODES[result.status] if exit_code is None else exit_code)


def _print(result: Any, as_json: bool) -> None:
    from stache_verify.report.terminal import show

    if as_json:
        print(json.dumps(result.to_dict(), allow_nan=False), flush=True)
    else:
        show(result)


def _write_all(outputs: Iterable[Output]) -> None:
    """Try to write every file, even if one fails, and raise the errors afterwards."""
    faults: list[Exception] = []
    for path, what, write in outputs:
        if path is not None:
            try:
                write(path)
                log.info(f"{what} written to {path}.")
            except Exception as fault:
                faults.append(fault)
    for unforeseen in (fault for fault in faults if not isinstance(fault, InputError)):
        raise unforeseen
    if faults:
        raise InputError("\n".join(map(str, faults)))
