"""The commands. Each imports its task when it runs, so that --help is quick."""

from typing import Annotated

import typer

from stache_verify.cli import attribute, audit, check, demo, diff, explain, init, prove, simulate, tube, why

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
