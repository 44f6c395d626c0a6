from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from stache_verify.cli import options
from stache_verify.cli.options import flag
from stache_verify.cli.output import EXIT_CODES, finish, log, working

_SCOPE, _GATES = "Scope", "Gates"


@options.with_inputs()
def diff(
    policies: Annotated[
        list[str],
        Argument(help=f"Two policies, or more in training order. {options.POLICY_HELP}", metavar="OLD NEW..."),
    ],
    domain: options.Domain,
    over: Annotated[str | None, flag(_SCOPE, "SCOPE", "valid (the default), reachable, rollouts or reals.")] = None,
    states: Annotated[Path | None, flag(_SCOPE, "LOG", "Compare on a log's rows, unrounded.")] = None,
    when: Annotated[str | None, flag(_SCOPE, "EXPR", "Only the states that meet this.")] = None,
    state: Annotated[str | None, flag(_SCOPE, "STATE", "Follow this state's region across the policies.")] = None,
    spec: Annotated[Path | None, flag(_GATES, "FILE", "Fail if any state newly violates a property.")] = None,
    max_changed: Annotated[str | None, flag(_GATES, "FRACTION", "Fail if more of the scope changed.")] = None,
    max_deviation: Annotated[
        str | None, flag(_GATES, "X", "Fail if a control, or a score's lead, can move by more.")
    ] = None,
    max_return_drop: Annotated[float | None, flag(_GATES, "X", "Fail if the mean return fell by more.")] = None,
    env: Annotated[str | None, flag(_GATES, "ID", "The environment to roll out; by default the domain's.")] = None,
    episodes: Annotated[int | None, flag(_GATES, "N", "Episodes for each policy; by default 20.")] = None,
    seed: Annotated[int, flag(_GATES, "N", "The first episode's seed; by default 0.")] = 0,
    action_tolerance: options.ActionTolerance = None,
    as_json: options.Json = False,
    output: options.Certificate = None,
    report: options.Report = None,
    figure: options.Figure = None,
    junit: options.JUnit = None,
    *,
    inputs: dict[str, Any],
) -> None:
    """Find where a retrained or exported policy acts differently, and gate it. Without a gate, a change is exit 1."""
    from stache_verify.runtime.errors import InputError
    from stache_verify.tasks.diff.task import diff

    if len(policies) < 2:
        raise InputError("A diff needs two policies. Give the old one, then the new one.")
    with working() as progress:
        result = diff(
            *policies,
            domain=domain,
            over=over and over.lower(),
            states=states,
            when=when,
            spec=spec,
            max_changed=max_changed,
            max_deviation=max_deviation,
            env=env,
            episodes=episodes,
            seed=seed,
            max_return_drop=max_return_drop,
            state=state,
            figures=bool(report or figure),
            action_tolerance=action_tolerance,
            progress=progress,
            **inputs,
        )
    if output is not None and result.context.uncertified is not None:
        log.warning(f"No certificate is written to {output}: {result.context.uncertified}")
        output = None
    code = EXIT_CODES[result.outcome]
    finish(result, as_json, certificate=output, report=report, figure=figure, junit=junit, exit_code=code)
