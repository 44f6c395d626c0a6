"""`attribute`: which factors made the decision, by Counterfactual Shapley Values. Nothing here is certified."""

from dataclasses import replace
from typing import Any, Unpack

from stache_verify.attribution.background import BackgroundSurvey
from stache_verify.attribution.effort import EXACT_PLAYERS, ORDERS, full_effort
from stache_verify.attribution.game import Groups, players_of
from stache_verify.attribution.merging import TaskValuation
from stache_verify.attribution.outcome import attribution_of
from stache_verify.attribution.request import BINS, SWEEPS, Request
from stache_verify.attribution.sources import PolicyValuation
from stache_verify.claims.subject import Action, Subject
from stache_verify.results.attribution import Attribution, Baseline, Measure, On, Source
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError, choices, require_whole
from stache_verify.space.actions import Controls, Heads
from stache_verify.space.typed import TypedState, parse_state
from stache_verify.tasks.common.attached_attribution import noting_other_controls
from stache_verify.tasks.common.calls import recorded
from stache_verify.tasks.common.inputs import Inputs, OneDecision, prepare, seed_state


@recorded
def attribute(
    policy: Any = None,
    domain: Any = None,
    state: TypedState | None = None,
    *,
    measure: Measure = "acd",
    on: On = "q",
    against: Action | None = None,
    source: Source = "interventional",
    baseline: Baseline = "mean",
    background: Any = None,
    discount: float | None = None,
    groups: Groups | None = None,
    action: Action | None = None,
    control: str | None = None,
    head: str | None = None,
    indicator: bool = False,
    exact_up_to: int = EXACT_PLAYERS,
    orders: int = ORDERS,
    background_size: int | None = None,
    bins: int = BINS,
    sweeps: int = SWEEPS,
    seed: int = 0,
    history: Any = None,
    **inputs: Unpack[Inputs],
) -> Attribution:
    """Split "why this action?" into one signed number for each factor.

    measure: "vanilla" (the action's own score), "cd" (its lead over `against`, by default the runner-up) or "acd"
        (its mean lead over the others). It is taken `on` "q" (action values) or "v" (the successors' values).
    source: "interventional" or "conditional" describe the policy. "resolve" or "retrain" describe the task, need
        dynamics and use `discount`; `policy` may then be None.
    background: the states that hidden factors are drawn from: "reachable", "valid", "visited", or a log (a file, an
        array or a list of dicts). One with more than `background_size` states is sampled down to that many.
    groups: factors that count as one player, such as {"position": ["row", "col"], "rest": "*"}.
    action: the action to explain, if not the policy's.
    control: the control whose value is split; by default the first. It has no rivals, so no `measure` applies.
    head: explain only this head; `action` and `against` are then its actions. By default all heads count together.
    indicator: score an action 1 where the policy takes it and 0 elsewhere, for a policy without scores.
    exact_up_to, orders: with more than `exact_up_to` players, the values are estimated from `orders` random orders.
    bins: how many bins a real factor gets under "conditional".
    sweeps: how many sweeps Q-learning makes under "retrain". seed: seeds every random choice.
    history: for a policy with memory, a log of the episode's earlier rows, or "none" for its first step.
    """
    request = Request(
        _word(measure), _word(on), _word(source), _word(baseline), background, discount, indicator, bins, sweeps
    )
    _require_sense(request, policy, domain, state, against)
    require_whole("exact-up-to", exact_up_to, 0, limits.EXACT_PLAYERS)
    require_whole("orders", orders, 2, limits.SAMPLED_ORDERS)
    require_whole("background-size", 1 if background_size is None else background_size, 1, limits.BACKGROUND_STATES)
    require_whole("seed", seed, 0, 2**63 - 1)

    subject = prepare([] if policy is None else [policy], domain, inputs, decision=OneDecision(history))
    oracle = subject.oracle if subject.oracles else None
    request = _about_part(subject, request, control, head)
    if subject.domain.controls is not None:
        _require_plain_control(request, action)
        request = replace(request, measure="vanilla")
    typed: Any = state
    codes = seed_state(subject, typed) if oracle else parse_state(subject.space, typed)
    players = players_of(subject.space, groups)
    sampled = None if len(players) <= exact_up_to else int(orders)
    effort = full_effort(oracle, len(players), sampled, background_size, seed)
    subject.budget.stage("attributing")
    survey = BackgroundSurvey(subject.domain, codes, effort, subject.budget.tick)
    of_task = oracle is None or request.of_task
    valuation = TaskValuation(request, survey) if of_task else PolicyValuation(request, survey, subject.oracle)
    own = None if oracle is None or subject.domain.controls is not None else int(oracle.replay(codes[None])[0])
    explained = own if action is None else _action_index(subject, action, request.part, own)
    rival = None if against is None else _action_index(subject, against, request.part, explained)
    found = attribution_of(subject, valuation, players, explained, rival)
    return found if control is not None else noting_other_controls(subject, found)


def _word(given: object) -> Any:
    return str(given).strip().lower()


def _require_sense(request: Request, policy: Any, domain: Any, state: Any, against: Action | None) -> None:
    if domain is None or state is None:
        raise InputError("`attribute` needs a domain and a state. Call it as attribute(policy, domain, state).")
    if policy is None and not request.of_task:
        raise InputError(f"The source {request.source} describes a policy. Give one, or use resolve or retrain.")
    if against is not None and request.measure != "cd":
        raise InputError(f"--against names the rival in CD, and {request.measure} has none. Add --measure cd.")


def _about_part(subject: Subject, request: Request, control: str | None, head: str | None) -> Request:
    returns = subject.domain.returns
    for what, given, kind in (("control", control, Controls), ("head", head, Heads)):
        if given is None:
            continue
        if not isinstance(returns, kind):
            raise InputError(f"The {subject.domain.called} has no {what}s. Leave out --{what}.")
        if given not in (names := returns.names):
            raise InputError(f"There is no {what} {given!r:.80}. {choices(str(given), names)}")
        request = replace(request, part=names.index(given))
    return request


def _require_plain_control(request: Request, action: Action | None) -> None:
    about_actions = {
        "--measure cd": request.measure == "cd",
        "--on v": request.on == "v",
        "--indicator": request.indicator,
        "--action": action is not None,
        f"--source {request.source}": request.of_task,
    }
    for flag, given in about_actions.items():
        if given:
            raise InputError(
                f"{flag} is about a choice among actions, but the domain has controls, whose value is split. "
                "Leave it out; --control NAME says which control."
            )


def _action_index(subject: Subject, action: Action, head: int | None, others: int | None) -> int:
    """The joint action's index. With `head`, `action` is that head's choice, and the rest choose as in `others`."""
    factor = subject.domain.action
    if isinstance(factor, Heads) and head is not None:
        if others is None:
            raise InputError("Without a policy, nothing says what the other heads do. Leave out --head, and name all.")
        action = factor.named(others) | {factor.names[head]: action}  # type: ignore[assignment]
    return subject.action_index(action)
