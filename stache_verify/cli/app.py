"""The typer application: the commands in the order that --help lists them, and --version."""

from typing import Annotated

import typer

from stache_verify.cli.commands import attribute, audit, check, diff, explain, init, prove, simulate, tube, why
from stache_verify.cli.demo import demo

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown"
)
for command in (demo, init, explain, why, check, attribute, prove, tube, audit, simulate, diff):
    app.command()(command)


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
