"""`stache-verify attribute`."""

from functools import partial
from typing import Annotated, Any

from typer import Option

from stache_verify.cli import options
from stache_verify.cli.output import EXIT_CODES, finish, working
from stache_verify.runtime.errors import InputError


def _game(flag: str, metavar: str | None, text: str) -> Any:
    return Option(flag, help=text, metavar=metavar, rich_help_panel="Game")


_effort = partial(options.flag, "Effort", "N")


@options.with_inputs("checkpoint", "workers", "ray")
def attribute(
    policy: options.Policy,
    domain: options.Domain,
    state: options.State,
    measure: Annotated[
        str, _game("--measure", "vanilla|cd|acd", "The action's score, its lead over one rival, or over all.")
    ] = "acd",
    on: Annotated[str, _game("--on", "q|v", "Score an action by Q, or by its successor's V.")] = "q",
    against: Annotated[str | None, _game("--against", "ACTION", "The rival in cd; by default the runner-up.")] = None,
    action: Annotated[str | None, _game("--action", "ACTION", "Explain this action, not the policy's.")] = None,
    control: Annotated[str | None, _game("--control", "NAME", "The control to split; by default the first.")] = None,
    head: Annotated[str | None, _game("--head", "NAME", "Explain this head's action, not all together.")] = None,
    source: Annotated[
        str,
        _game(
            "--source",
            "SOURCE",
            "interventional or conditional describe the policy; resolve or retrain, the task (POLICY may be 'none').",
        ),
    ] = "interventional",
    baseline: Annotated[str, _game("--baseline", "mean|zero", "The value with no factor seen.")] = "mean",
    background: Annotated[
        str | None, _game("--background", "STATES", "reachable, valid, visited, or a log of states.")
    ] = None,
    discount: Annotated[float | None, _game("--discount", "G", "For resolve and retrain.")] = None,
    group: Annotated[
        list[str] | None, _game("--group", "NAME=F,..", "Factors that play as one, or '*' for the rest; repeatable.")
    ] = None,
    indicator: Annotated[
        bool, _game("--indicator", None, "Attribute whether the policy takes the action; it then needs no scores.")
    ] = False,
    exact_up_to: Annotated[int | None, _effort("Sample orders above this many players (12).")] = None,
    orders: Annotated[int | None, _effort("How many orders to sample (128).")] = None,
    background_size: Annotated[int | None, _effort("Sample a larger background down to this (10,000).")] = None,
    bins: Annotated[int | None, _effort("For a real-valued factor under conditional (10).")] = None,
    sweeps: Annotated[int | None, _effort("Of Q-learning under retrain (5,000).")] = None,
    seed: Annotated[int | None, _effort("Of all that is random (0).")] = None,
    history: options.History = None,
    as_json: options.Json = False,
    report: options.Report = None,
    figure: options.Figure = None,
    *,
    inputs: Any,
) -> None:
    """Say which factors made a decision, by Counterfactual Shapley Values. Not certified."""
    from stache_verify.tasks.attribute import attribute as run

    given: dict[str, Any] = {
        "measure": measure,
        "on": on,
        "against": against,
        "action": action,
        "control": control,
        "head": head,
        "source": source,
        "baseline": baseline,
        "background": background,
        "discount": discount,
        "groups": _groups(group or []),
        "indicator": indicator,
        "exact_up_to": exact_up_to,
        "orders": orders,
        "background_size": background_size,
        "bins": bins,
        "sweeps": sweeps,
        "seed": seed,
        "history": history,
    }
    keywords = {keyword: value for keyword, value in given.items() if value is not None}
    with working() as progress:
        chosen = None if policy.lower() == "none" else policy
        result = run(chosen, domain, state, **keywords, **inputs, progress=progress)
    finish(result, as_json, report=report, figure=figure, exit_code=EXIT_CODES["unknown"] if result.reason else 0)


def _groups(texts: list[str]) -> dict[str, str]:
    groups: dict[str, str] = {}
    for text in texts:
        name, equals, factors = (part.strip() for part in text.partition("="))
        if not name or name in groups:
            raise InputError(f"--group {text[:80]!r} needs a name of its own. Write it as position=row,col.")
        groups[name] = factors if equals else name
    return groups
