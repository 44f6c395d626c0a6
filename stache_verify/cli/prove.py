from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from stache_verify.cli import options
from stache_verify.cli.output import Output, finish, working
from stache_verify.runtime.errors import InputError


@options.with_inputs()
def prove(
    policies: Annotated[
        list[str], Argument(help=f"{options.POLICY_HELP} Several only for VNN-LIB 2.0.", metavar="POLICY")
    ],
    spec: Annotated[Path, Option(help="The properties: TOML, or .vnnlib.", metavar="FILE", show_default=False)],
    domain: Annotated[
        str | None, Option("--domain", help=f"{options.DOMAIN_HELP} VNN-LIB needs none.", metavar="DOMAIN")
    ] = None,
    states: Annotated[
        Path | None, Option(help="Count the rows of this log in each property's scope.", metavar="LOG")
    ] = None,
    gap: Annotated[
        str | None, Option(help="Bracket the share of each scope that fails, to within this.", metavar="SHARE")
    ] = None,
    no_cross_check: Annotated[
        bool, Option("--no-cross-check", help="Do not enumerate the valid states as a second opinion.")
    ] = False,
    as_json: options.Json = False,
    output: options.Certificate = None,
    report: options.Report = None,
    figure: options.Figure = None,
    junit: options.JUnit = None,
    violations: Annotated[
        Path | None, options.flag("Output", "FILE", "Write the violating states, to retrain on: .csv, .jsonl or .json.")
    ] = None,
    vnn_result: Annotated[
        Path | None, Option(help="With VNN-LIB: write the competition's result file.", metavar="FILE")
    ] = None,
    *,
    inputs: dict[str, Any],
) -> None:
    """Prove safety and liveness properties, in closed loop and under sensor noise, or find a trace that breaks them."""
    from stache_verify.claims.property import is_vnnlib
    from stache_verify.report.exports.vnn_result import save
    from stache_verify.tasks.prove import prove

    if vnn_result is not None and not is_vnnlib(spec):
        raise InputError("--vnn-result answers a VNN-LIB file. Give a .vnnlib as --spec, or leave the flag out.")
    with working() as progress:
        result = prove(
            policies,
            domain,
            spec,
            cross_check=not no_cross_check,
            states=states,
            gap=gap,
            violations=violations is not None,
            progress=progress,
            **inputs,
        )
    others = [
        Output(vnn_result, "Result", lambda path: save(result, spec, path)),
        Output(violations, "Violating states", result.save_violations),
    ]
    finish(result, as_json, certificate=output, report=report, figure=figure, junit=junit, others=others)
