from typing import Annotated, Any

from typer import Option

from stache_verify.cli import options
from stache_verify.cli.output import finish, working


@options.with_inputs()
def why(
    policy: options.Policy,
    domain: options.Domain,
    state: options.State,
    reach: Annotated[
        int | None, Option(help="Count only states with each factor within so many steps of this one.", metavar="N")
    ] = None,
    no_attribution: options.NoAttribution = False,
    action_tolerance: options.ActionTolerance = None,
    history: options.History = None,
    as_json: options.Json = False,
    output: options.Certificate = None,
    report: options.Report = None,
    figure: options.Figure = None,
    *,
    inputs: dict[str, Any],
) -> None:
    """Prove which sets of factors settle a decision, whatever the rest, and which can change it."""
    from stache_verify.tasks.why import why

    with working() as progress:
        result = why(
            policy,
            domain,
            state,
            reach=reach,
            attribution=not no_attribution,
            action_tolerance=action_tolerance,
            history=history,
            progress=progress,
            **inputs,
        )
    finish(result, as_json, certificate=output, report=report, figure=figure)
