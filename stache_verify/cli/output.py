"""What every command does around its task: notices, progress, files, the printed result and the exit code."""

import json
import logging
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import typer

from stache_verify.runtime import signals
from stache_verify.runtime.errors import InputError

log = logging.getLogger("stache_verify")

Outputs = dict[str, Any]  # the output flags that were given, such as {"json": True, "report": Path("r.html")}

_EXIT_CODES = {
    **dict.fromkeys(("proved", "accepted", "same", "tested", "passed"), 0),
    **dict.fromkeys(("violated", "rejected", "changed", "failed"), 1),
    "unknown": 3,
}
# For each flag that names a file, in the order of writing: what the file is called, and the method that writes it.
_FILES = {
    "smtlib": ("Coverage query", ""),
    "vnn_result": ("Result", ""),
    "violations": ("Violating states", "save_violations"),
    "csv": ("CSV", "save_csv"),
    "output": ("Certificate", "save_certificate"),
    "junit": ("JUnit results", "save_junit"),
    "report": ("Report", "save_report"),
    "figure": ("Figure", "save_figure"),
}

_QUIET_SECONDS = 1.0  # a run shorter than this shows no progress
_LOG_SECONDS = 10.0  # the time between two progress lines if stderr is not a terminal


def work(task: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Run the task, with its progress on stderr. Anything that the user's code or a library prints goes there too."""
    live, width = sys.stderr.isatty(), shutil.get_terminal_size().columns - 3
    shown = time.monotonic() + (_QUIET_SECONDS if live else _LOG_SECONDS)

    def progress(text: str) -> None:
        nonlocal shown
        if time.monotonic() >= shown:
            shown = time.monotonic() + (0.2 if live else _LOG_SECONDS)
            print(f"\x1b[K{text[:width]} …\r" if live else f"{text} …\n", end="", file=sys.stderr, flush=True)

    with _stdout_to_stderr():
        try:
            return task(*arguments, **keywords, progress=progress)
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


def finish(result: Any, outputs: Outputs, verdict: str | None = None, **writers: Callable[[Path], None]) -> NoReturn:
    """Print the result, write the files in `outputs`, and exit by the `verdict`, or else by the result's status.

    `writers` is for files that the result cannot write itself: it maps a flag's keyword to the function that does.
    """
    with signals.held():
        if "json" in outputs:
            print(json.dumps(result.to_dict(), allow_nan=False), flush=True)
        else:
            from stache_verify.report.terminal import show

            show(result)
        if "output" in outputs and (call := result.context.call) is not None:  # so that a report names the certificate
            call = replace(call, certificate=str(outputs["output"]))
            result = replace(result, context=replace(result.context, call=call))
        _write_all(result, outputs, writers)
    raise typer.Exit(_EXIT_CODES[result.status if verdict is None else verdict])


def _write_all(result: Any, outputs: Outputs, writers: dict[str, Callable[[Path], None]]) -> None:
    """Try to write every file, even if one fails, and raise the errors afterwards."""
    faults: list[Exception] = []
    for keyword, (what, method) in _FILES.items():
        if keyword in outputs:
            write = getattr(result, method) if method else writers[keyword]
            try:
                write(outputs[keyword])
                log.info(f"{what} written to {outputs[keyword]}.")
            except Exception as fault:
                faults.append(fault)
    for unforeseen in (fault for fault in faults if not isinstance(fault, InputError)):
        raise unforeseen
    if faults:
        raise InputError("\n".join(map(str, faults)))
