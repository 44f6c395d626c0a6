"""Computing an attribution, and recording it together with all that it depends on."""

import math
from dataclasses import replace

import numpy as np

from stache_verify.attribution.game import Game, Players, best_action, game_of
from stache_verify.attribution.shapley import Shares, exact_shares, from_zero, sampled_shares
from stache_verify.attribution.sources import Valuation
from stache_verify.claims.subject import Action, Subject
from stache_verify.kernel.arrays import Floats, Mask
from stache_verify.results.attribution import Attribution
from stache_verify.results.context import Context
from stache_verify.runtime.budget import STOPS
from stache_verify.runtime.errors import InputError
from stache_verify.space.actions import Heads

_DIGITS = 13  # significant digits kept of the largest value; the rest is rounding noise


def attribution_of(
    subject: Subject, valuation: Valuation, players: Players, action: int | None, against: int | None
) -> Attribution:
    """Explain `action`, by default the best one. If the budget runs out, the result has a `reason` and no values."""
    request, notes = valuation.request, list[str]()
    shares = reason = None
    controls, returns = subject.domain.controls, subject.domain.action
    head = returns.names[request.part] if isinstance(returns, Heads) and request.part is not None else None
    try:
        game = _game(subject, valuation, action, against, notes)
        action, against = game.action, game.against
        shares = _shares(valuation, game, players)
    except STOPS as stop:
        if valuation.survey.effort.quick:
            raise
        reason = subject.budget.stopped_by(stop)
    found = Attribution(
        state=subject.space.state(valuation.state),
        action=_action_name(subject, valuation, action),
        measure=request.measure,
        against=None if against is None else _action_name(subject, valuation, against),
        on=request.on,
        source=request.source,
        baseline=request.baseline,
        scores=valuation.scores,
        values={},
        standard_errors=None,
        orders=valuation.survey.effort.orders,
        full_value=None,
        empty_value=None,
        groups=players.groups,
        background=valuation.background,
        background_states=valuation.background_states,
        background_sampled=valuation.background_sampled,
        discount=valuation.discount,
        notes=(*notes, *valuation.notes()),
        assumptions=_assumptions(subject, valuation),
        reason=reason,
        context=Context.of(subject),
        control=None if controls is None else controls.names[request.part or 0],
        head=head,
    )
    return found if shares is None else _with_shares(found, shares, players)


def _with_shares(found: Attribution, shares: Shares, players: Players) -> Attribution:
    largest = max(np.abs(shares.values).max(), abs(shares.full), abs(shares.empty))
    decimals = _DIGITS - math.ceil(math.log10(largest)) if largest else 0

    def rounded(number: float) -> float:
        return round(float(number), decimals) + 0.0  # adding zero turns -0.0 into 0.0

    def named(numbers: Floats) -> dict[str, float]:
        return dict(zip(players.names, map(rounded, numbers), strict=True))

    return replace(
        found,
        values=named(shares.values),
        standard_errors=None if shares.standard_errors is None else named(shares.standard_errors),
        full_value=rounded(shares.full),
        empty_value=rounded(shares.empty),
    )


def _action_name(subject: Subject, valuation: Valuation, action: int | None) -> Action:
    if (controls := subject.domain.controls) is not None:
        return controls.named(valuation.own_scores())  # type: ignore[arg-type]
    return "the best action" if action is None else subject.action_name(action)


def _game(subject: Subject, valuation: Valuation, action: int | None, against: int | None, notes: list[str]) -> Game:
    if subject.domain.controls is not None:
        return Game(0, None, np.array([valuation.request.part or 0]), np.ones(1))
    scores, measure = valuation.own_scores(), valuation.request.measure
    if valuation.count is None and measure == "acd":
        raise InputError("ACD needs to know the actions. List `actions` in the domain, or use --measure vanilla.")
    count = math.prod(valuation.heads.sizes)
    if unknown := [given for given in (action, against) if given is not None and given >= count]:
        raise InputError(f"There is no action {unknown[0]}. Give one from 0 to {count - 1}.")
    available = _available(valuation, count)
    if action is None:
        action = best_action(np.zeros(count) if scores is None else scores, available)
    compared = valuation.heads.rivals_of(action)
    game = game_of(measure, action, against, scores, available & compared)
    if measure == "acd" and not available[compared].all():
        notes.append(f"The mean is over the {len(game.actions) - 1:,} other actions that are available in this state.")
    if measure == "cd" and against is None:
        notes.append("The action is compared with the runner-up.")
    return game


def _available(valuation: Valuation, count: int) -> Mask:
    """The actions that neither the policy's mask nor the domain bars. Minesweeper bars its opened squares."""
    available = np.ones(count, bool) if valuation.allowed is None else valuation.allowed
    if hasattr(valuation.domain, "available_actions"):
        available = available & valuation.domain.available_actions(valuation.state)
    return available


def _shares(valuation: Valuation, game: Game, players: Players) -> Shares:
    over_factors, effort = valuation.worth(game), valuation.survey.effort

    def over_players(coalitions: Mask) -> Floats:
        return over_factors(coalitions[:, players.owner])

    worth = from_zero(over_players) if valuation.request.baseline == "zero" else over_players
    with np.errstate(over="ignore", invalid="ignore"):
        if effort.orders is None:
            shares = exact_shares(worth, len(players))
        else:
            shares = sampled_shares(worth, len(players), effort.orders, effort.seed)
    errors = () if shares.standard_errors is None else shares.standard_errors
    if not np.isfinite([*shares.values, *errors, shares.empty, shares.full]).all():
        raise InputError("The scores are too large to add up in float64. Scale them down.")
    return shares


def _assumptions(subject: Subject, valuation: Valuation) -> tuple[str, ...]:
    dynamics, request = subject.domain.dynamics, valuation.request
    found = subject.assumptions(grid=False)
    if dynamics and (request.of_task or request.on == "v" or valuation.background in ("reachable", "visited")):
        found.append(dynamics.origin)
    return tuple(found)
