from pathlib import Path
from typing import Annotated, Any

from stache_verify.cli import options
from stache_verify.cli.options import flag
from stache_verify.cli.output import EXIT_CODES, Output, finish, working
from stache_verify.runtime.errors import InputError

_SCOPE = "Scope"


@options.with_inputs()
def audit(
    policy: options.Policy,
    domain: options.Domain,
    over: Annotated[str | None, flag(_SCOPE, "SCOPE", "valid (the default), reachable or rollouts.")] = None,
    states: Annotated[
        Path | None, flag(_SCOPE, "LOG", "The states of a log: CSV, JSON Lines, Parquet, HDF5, .npz, ...")
    ] = None,
    env: Annotated[
        str | None, flag(_SCOPE, "ID", "The Gymnasium id to roll out, and to price sensor errors in.")
    ] = None,
    episodes: Annotated[int | None, flag(_SCOPE, "N", "How many to roll out (20).")] = None,
    seed: Annotated[int, flag(_SCOPE, "N", "Of the first episode (0).")] = 0,
    tolerance: Annotated[
        str | None, flag(_SCOPE, "F=X,..", "Ask what these sensor errors can do in each row: vy=0.05,joint_*=0.01")
    ] = None,
    freeze: Annotated[str | None, flag(_SCOPE, "F,..", "Factors that never change.")] = None,
    action_tolerance: options.ActionTolerance = None,
    max_flippable: Annotated[
        str | None, flag("Gates", "SHARE", "Fail if --tolerance can flip more of the rows: 0.05 or 5%.")
    ] = None,
    as_json: options.Json = False,
    csv: Annotated[
        Path | None, flag("Output", "FILE", "Write a row for each state, or under --tolerance for each row.")
    ] = None,
    report: options.Report = None,
    figure: options.Figure = None,
    junit: options.JUnit = None,
    *,
    inputs: dict[str, Any],
) -> None:
    """Find the radius and the region of many states, rank the brittle ones, and compare a log with the policy."""
    from stache_verify.tasks.audit.task import audit

    over = over and over.strip().lower()
    if over == "valid" and (env is not None or episodes is not None):
        raise InputError("--env and --episodes are for rollouts. Give --over rollouts, or leave them out.")
    with working() as progress:
        result = audit(
            policy,
            domain,
            over="valid" if over is None else over,
            states=states,
            env=env,
            episodes=episodes,
            seed=seed,
            tolerance=tolerance,
            freeze=freeze,
            action_tolerance=action_tolerance,
            max_flippable=max_flippable,
            figures=bool(report or figure),
            progress=progress,
            **inputs,
        )
    code, table = EXIT_CODES[getattr(result, "outcome", result.status)], Output(csv, "CSV", result.save_csv)
    finish(result, as_json, report=report, figure=figure, junit=junit, others=[table], exit_code=code)
