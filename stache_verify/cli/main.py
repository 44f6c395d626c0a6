"""The `stache-verify` command. Commands import their tasks when they run, so that --help is quick."""

import io
import logging
import os
import sys
import traceback
from collections.abc import Sequence
from typing import Annotated, Any, TextIO

import typer

from stache_verify.cli import attribute, audit, check, demo, diff, explain, init, prove, simulate, tube, why
from stache_verify.runtime.errors import InputError, InternalError

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown"
)
app.command()(demo.demo)
app.command()(init.init)
app.command()(explain.explain)
app.command()(why.why)
app.command()(check.check)
app.command()(attribute.attribute)
app.command()(prove.prove)
app.command()(tube.tube)
app.command()(audit.audit)
app.command()(simulate.simulate)
app.command()(diff.diff)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"stache-verify {version('stache-verify')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Prove what a reinforcement-learning policy does, with certificates that an independent checker confirms.

    Exit status: 0 proved or accepted, 1 violated or rejected, 2 bad input, 3 undecided, 4 internal error.
    """


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _say(f"Warning: {record.getMessage()}" if record.levelno >= logging.WARNING else record.getMessage())


def _say(text: str) -> None:
    printable = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
    print(f"\x1b[K{printable}" if sys.stderr.isatty() else printable, file=sys.stderr)


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status."""
    log, notices = logging.getLogger("stache_verify"), _Notices()
    level, log.propagate = log.level, False
    log.setLevel(logging.INFO)
    log.addHandler(notices)
    try:
        app(args=arguments, prog_name="stache-verify")
    except SystemExit as done:
        if done.code == 130:
            _say("Interrupted before an answer was confirmed.")
        return 3 if done.code == 130 else int(done.code or 0)
    except InputError as error:
        _say(f"Error: {error}")
        return 2
    except InternalError as error:
        _say(f"Internal error: {error}")
        return 4
    except Exception as error:
        if os.environ.get("STACHE_VERIFY_DEBUG"):
            traceback.print_exc()
        _say(f"Internal error: {type(error).__name__}: {error}. Set STACHE_VERIFY_DEBUG=1 for details, and report it.")
        return 4
    finally:
        log.removeHandler(notices)
        log.setLevel(level)
        log.propagate = True
    return 0


class _Pipe(io.FileIO):
    """A reader that leaves early, as `head` does, must cost neither the output files nor the exit status."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def _tolerant(stream: TextIO) -> TextIO:
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    stream.reconfigure(errors="replace")  # a console that cannot show an arrow still shows the rest
    if stream.isatty() or stream.seekable():
        return stream
    pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(pipe, stream.encoding, stream.errors, line_buffering=True)


def main() -> None:
    sys.stdout, sys.stderr = _tolerant(sys.stdout), _tolerant(sys.stderr)
    sys.exit(run())
