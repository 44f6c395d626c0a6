"""The `stache-verify` program: signals, log messages and exit status. Slow imports wait until Ctrl-C is handled."""

import argparse
import atexit
import gc
import logging
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress

from stache_verify.cli import streams
from stache_verify.runtime import signals
from stache_verify.runtime.budget import STOPS, reason_for
from stache_verify.runtime.errors import InputError, InternalError, printable

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class _Notices(logging.Handler):
    """Prints each log message once, even if the work that logs it is restarted."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (text := record.getMessage()) not in self._said:
            self._said.add(text)
            _say(f"Warning: {text}" if record.levelno >= logging.WARNING else text)


def _say(text: str) -> None:
    shown = "\n".join(map(printable, text.split("\n")))
    print(f"\x1b[K{shown}" if sys.stderr.isatty() else shown, file=sys.stderr)


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status."""
    log, notices = logging.getLogger("stache_verify"), _Notices()
    level, log.propagate = log.level, False
    log.setLevel(logging.INFO)
    log.addHandler(notices)
    try:
        with signals.handled(*_SIGNALS):
            return _status_of(arguments)
    finally:
        log.removeHandler(notices)
        log.setLevel(level)
        log.propagate = True


def _status_of(arguments: Sequence[str] | None) -> int:
    try:
        _withdraw_earlier_verdict(sys.argv[1:] if arguments is None else arguments)
        from stache_verify.cli.app import app

        app(args=arguments, prog_name="stache-verify")
    except SystemExit as done:
        return _stopped(KeyboardInterrupt()) if done.code == 130 else int(done.code or 0)
    except STOPS as stop:
        return _stopped(stop)
    except InputError as error:
        _say(f"Error: {error}")
        return 2
    except InternalError as error:
        _say(f"Internal error: {error}")
        return 4
    except Exception as error:
        if signals.was_signalled():  # a library that is interrupted as it loads may raise anything
            return _stopped(KeyboardInterrupt())
        if os.environ.get("STACHE_VERIFY_DEBUG"):
            traceback.print_exc()
        _say(f"Internal error: {type(error).__name__}: {error}. Set STACHE_VERIFY_DEBUG=1 for details, and report it.")
        return 4
    return 0


def _withdraw_earlier_verdict(arguments: Sequence[str]) -> None:
    """Overwrite an earlier run's verdict in the --vnn-result file with "unknown".

    A harness reads that file however this run ends, so this is done before the other flags are even parsed.
    Only a file that starts with a verdict is changed. Any other may be an input, named here by mistake.
    """
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--vnn-result", nargs="?")
    path = parser.parse_known_args(arguments)[0].vnn_result
    if path is not None and os.path.isfile(path) and "--help" not in arguments:
        with suppress(OSError), open(path, "r+b") as file:  # an unwritable file is reported later, like any output
            if file.readline(80).strip() in (b"sat", b"unsat", b"timeout"):
                file.seek(0)
                file.write(b"unknown\n")
                file.truncate()


def _stopped(stop: BaseException) -> int:
    _say(f"Stopped before an answer was confirmed: {reason_for(stop)}.")
    return 3


def main() -> None:
    streams.make_safe()
    # Run full garbage collections a tenth as often as usual. A full collection walks every object of torch and
    # matplotlib, and at the usual rate those walks take a fifth of a short command's time.
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, 10 * old)
    atexit.register(gc.freeze)  # skips the equally slow collection at exit; `user_code.about_to_run` undoes this
    status = run()
    for number in _SIGNALS:  # the results are written, so let libraries finish their exit handlers
        signal.signal(number, signal.SIG_IGN)
    sys.exit(status)
