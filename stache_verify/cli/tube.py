from typing import Annotated, Any

from typer import Option

from stache_verify.cli import options
from stache_verify.cli.output import finish, working


@options.with_inputs()
def tube(
    policy: options.Policy,
    domain: options.Domain,
    state: options.State,
    steps: Annotated[int | None, Option(help="Stop after this many steps.", metavar="N", show_default=False)] = None,
    seed: Annotated[int, Option(help="Picks the trajectory where the dynamics are random.", metavar="N")] = 0,
    region: Annotated[
        bool | None, Option("--region/--no-region", help="Map whole regions, or none. By default: within a budget.")
    ] = None,
    no_cross_check: options.NoCrossCheck = False,
    action_tolerance: options.ActionTolerance = None,
    as_json: options.Json = False,
    report: options.Report = None,
    figure: options.Figure = None,
    *,
    inputs: dict[str, Any],
) -> None:
    """Follow the policy from a state, prove the radius and the region at each step, and point out the weakest."""
    from stache_verify.tasks.tube import tube

    with working() as progress:
        result = tube(
            policy,
            domain,
            state,
            steps=steps,
            seed=seed,
            region=region,
            cross_check=not no_cross_check,
            action_tolerance=action_tolerance,
            progress=progress,
            **inputs,
        )
    finish(result, as_json, report=report, figure=figure)
