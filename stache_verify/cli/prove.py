from pathlib import Path
from typing import Annotated, Any

from typer import Option

from stache_verify.cli import options
from stache_verify.cli.output import check_outputs, finish, working


@options.with_inputs()
def prove(
    policy: options.Policy,
    domain: options.Domain,
    spec: Annotated[Path, Option(help="The properties, in TOML.", metavar="FILE", show_default=False)],
    no_cross_check: Annotated[
        bool, Option("--no-cross-check", help="Do not enumerate the valid states as a second opinion.")
    ] = False,
    as_json: options.Json = False,
    output: options.Certificate = None,
    report: options.Report = None,
    figure: options.Figure = None,
    junit: options.JUnit = None,
    *,
    inputs: dict[str, Any],
) -> None:
    """Prove safety and liveness properties, in closed loop and under sensor noise, or find a trace that breaks them."""
    from stache_verify.tasks.prove import prove

    check_outputs([output, report, figure, junit], [policy, domain, spec, *inputs.values()])
    with working() as progress:
        result = prove(policy, domain, spec, cross_check=not no_cross_check, progress=progress, **inputs)
    finish(result, as_json, certificate=output, report=report, figure=figure, junit=junit)
