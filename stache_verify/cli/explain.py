from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from stache_verify.cli import options
from stache_verify.cli.output import Output, finish, working


@options.with_inputs()
def explain(
    policy: options.Policy,
    domain: options.Domain,
    state: options.State,
    engine: Annotated[str, Option(help="The CEGAR loop, or the paper's search.", metavar="smt|bfs")] = "smt",
    region: Annotated[
        bool | None, Option("--region/--no-region", help="Map the whole region, or none. By default: within a budget.")
    ] = None,
    gap: Annotated[
        str | None, Option(help="Narrow the bracket on a large region's size to this share.", metavar="SHARE")
    ] = None,
    freeze: Annotated[
        list[str] | None, Option(help="Hold these factors at the state's values.", metavar="F,..")
    ] = None,
    target: Annotated[str | None, Option(help="Count only this action as a change.", metavar="ACTION")] = None,
    tolerance: Annotated[
        str | None, Option(help="Prove the largest box around the unrounded state, in these scales.", metavar="F=X,..")
    ] = None,
    no_cross_check: options.NoCrossCheck = False,
    no_attribution: options.NoAttribution = False,
    action_tolerance: options.ActionTolerance = None,
    history: options.History = None,
    as_json: options.Json = False,
    output: options.Certificate = None,
    report: options.Report = None,
    figure: options.Figure = None,
    smtlib: Annotated[
        Path | None, options.flag("Output", "FILE", "Write the coverage query for a second solver.")
    ] = None,
    *,
    inputs: dict[str, Any],
) -> None:
    """Prove how far the nearest change of action is, list the counterfactuals and map the region."""
    from stache_verify.tasks.explain.task import explain, save_coverage_query

    task: Callable[..., Any] = explain  # its result type depends on --tolerance

    with working() as progress:
        result = task(
            policy,
            domain,
            state,
            engine=engine.lower(),
            region=region,
            gap=gap,
            freeze=freeze,
            target=target,
            cross_check=not no_cross_check,
            attribution=not no_attribution,
            smtlib=None if tolerance is None else smtlib,  # the task refuses the two together
            tolerance=tolerance,
            figures=bool(report or figure),
            action_tolerance=action_tolerance,
            history=history,
            progress=progress,
            **inputs,
        )
    query = Output(smtlib, "Coverage query", lambda path: save_coverage_query(result, path))
    finish(result, as_json, certificate=output, report=report, figure=figure, others=[query])
