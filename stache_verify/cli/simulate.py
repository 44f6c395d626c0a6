from functools import partial
from pathlib import Path
from typing import Annotated, Any

from stache_verify.cli import options
from stache_verify.cli.output import finish, working

_flag = partial(options.flag, None)


@options.with_inputs("checkpoint", "workers", "ray")
def simulate(
    policy: options.Policy,
    domain: options.Domain,
    env: Annotated[str | None, _flag("ID", "The Gymnasium id to run, if the domain names none.")] = None,
    episodes: Annotated[int, _flag("N", "How many to run (20).")] = 20,
    seed: Annotated[int, _flag("N", "Of the first episode (0).")] = 0,
    spec: Annotated[Path | None, _flag("FILE", "Count the episodes that break these properties.")] = None,
    tolerance: Annotated[str | None, _flag("ERRORS", "Price the faults of these sensors: angle=0.02,x=0.1.")] = None,
    as_json: options.Json = False,
    report: options.Report = None,
    figure: options.Figure = None,
    junit: options.JUnit = None,
    *,
    inputs: dict[str, Any],
) -> None:
    """Run the domain's plant or real environment, count failures, and price each sensor fault. Tested, not proved."""
    from stache_verify.tasks.simulate.task import simulate

    with working() as progress:
        result = simulate(
            policy,
            domain,
            env=env,
            episodes=episodes,
            seed=seed,
            spec=spec,
            tolerance=tolerance,
            progress=progress,
            **inputs,
        )
    finish(result, as_json, report=report, figure=figure, junit=junit)
