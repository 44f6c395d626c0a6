"""The commands. Each imports its task when it runs, so that --help is quick."""

from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from stache_verify.cli import attribute, audit, check, demo, diff, explain, init, prove, simulate, tube, why
from stache_verify.runtime.overwrites import sparing_inputs

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown"
)


def _add(command: Callable[..., None]) -> None:
    @wraps(command)
    def guarded(**arguments: Any) -> None:
        with sparing_inputs(arguments):
            command(**arguments)

    app.command()(guarded)


_add(demo.demo)
_add(init.init)
_add(explain.explain)
_add(why.why)
_add(check.check)
_add(attribute.attribute)
_add(prove.prove)
_add(tube.tube)
_add(audit.audit)
_add(simulate.simulate)
_add(diff.diff)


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
