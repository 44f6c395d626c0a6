"""The value v(C) of each coalition C of factors: the interface of every --source, and its form for a given policy."""

import os
from abc import ABC, abstractmethod
from functools import partial

import numpy as np

from stache_verify.attribution import scores
from stache_verify.attribution.averaging import Conditional, Interventional
from stache_verify.attribution.background import Background, BackgroundSurvey
from stache_verify.attribution.game import Game, successors_of
from stache_verify.attribution.heads import Combinations
from stache_verify.attribution.request import NAMED_BACKGROUNDS, Request
from stache_verify.attribution.shapley import Worth
from stache_verify.kernel.arrays import Floats, Mask, States, locate
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError, PolicyError, choices
from stache_verify.space.actions import head_sizes


class Valuation(ABC):
    """Gives the coalitions' values. As it works, its attributes record the scores, background and discount used."""

    scores: str
    background = ""
    background_states = 0
    background_sampled = False
    discount: float | None = None
    allowed: Mask | None = None  # the actions that a masked policy allows in the state

    def __init__(self, request: Request, survey: BackgroundSurvey, count: int | None) -> None:
        """`count` is the number of actions or controls; None if neither the domain nor the policy tells it."""
        self.request, self.survey, self.count = request, survey, count
        self.domain, self.space, self.state = survey.domain, survey.space, survey.state
        sizes = head_sizes(self.domain.action)
        # If the number of actions is unknown, allow the most that there can be, so that any index is accepted.
        self.heads = Combinations(sizes, request.part) if sizes else Combinations((count or limits.ACTIONS,), None)

    @abstractmethod
    def own_scores(self) -> Floats | None:
        """Each action's score, or each control, in the state itself; None if the policy gives only its action."""

    @abstractmethod
    def worth(self, game: Game) -> Worth:
        """The function v(C) of a game, for coalitions of factors."""

    @abstractmethod
    def notes(self) -> list[str]: ...


class PolicyValuation(Valuation):
    """For the sources `interventional` and `conditional`, which explain a given policy."""

    def __init__(self, request: Request, survey: BackgroundSurvey, oracle: Oracle) -> None:
        output = next(oracle.outputs(survey.state[None]))
        self._own = output.scores if output.controls is None else output.controls
        super().__init__(request, survey, oracle.action_count if self._own is None else self._own.shape[1])
        self.oracle, self._notes = oracle, list[str]()
        self._mean: Interventional | Conditional | None = None
        if output.allowed is not None:
            self.allowed = self.heads.allowed(output.allowed[0])
        if self._own is None and not request.indicator:
            raise PolicyError(
                "The policy gives only its action, so there are no scores to split. Pass --indicator to attribute "
                "whether it takes that action, or have it return a score for each action."
            )
        self.scores = "indicator of the action" if request.indicator else oracle.policy.score_kind
        if self.domain.controls is not None:
            self.scores = "control"
        if request.on == "v":
            if oracle.policy.history is not None:
                raise InputError(
                    "--on v values the next states, and by then the policy's memory has changed. Use --on q."
                )
            self._dynamics = self.domain.require_dynamics("an attribution on V")
            critic = oracle.values(self.state[None]) is not None
            self.scores = "the critic's values" if critic else f"the best of the {self.scores}"
        if request.discount is not None:
            self._notes.append("The discount is not used: the scores are the policy's own.")

    def own_scores(self) -> Floats | None:
        return None if self._own is None else self.heads.scores(self._own[0].astype(np.float64))

    def worth(self, game: Game) -> Worth:
        if self.request.on == "q":
            scoring = scores.indicator_score if self.request.indicator else scores.game_score
            score = scoring(self.oracle, game, self.heads)
            return partial(self._averaging(score).means, self.state, float(score(self.state[None])[0]))
        value = self._state_value()
        mean, terms = self._averaging(value), []
        for successor in successors_of(game, self._dynamics, self.state):
            own = (self.domain.terminal_value if successor.terminated else value)(successor.state[None])[0]
            terms.append((successor.weight, partial(mean.means, successor.state, float(own))))
        return lambda seen: sum((weight * means(seen) for weight, means in terms), np.zeros(len(seen)))

    def notes(self) -> list[str]:
        return self._notes + (self._mean.notes() if self._mean else [])

    def _averaging(self, score: scores.Score) -> Interventional | Conditional:
        whole = self._background()
        used = thinned = whole.thinned(self.space, self.survey.effort)
        self._mean = Interventional(self.space, thinned, score, self.survey.tick)
        if self.request.source == "conditional":
            used, self._mean = whole, Conditional(whole, self._mean, self.request.bins)
        self.background, self.background_states, self.background_sampled = used.kind, len(used.states), used.sampled
        self._notes += used.notes
        return self._mean

    def _background(self) -> Background:
        given, name, survey = self.request.background, self.request.named_background, self.survey
        if given is None and self.request.source == "interventional":
            return survey.default()
        if name in ("reachable", "valid"):
            return survey.reachable() if name == "reachable" else survey.valid()
        from stache_verify.attribution.visits import from_log, visited
        from stache_verify.domains.logged import read_states

        if given is None or name == "visited":
            return visited(survey, self.oracle)
        if isinstance(given, str) and given.isalpha() and not os.path.exists(given):
            raise InputError(f"{given[:80]!r} is neither a background nor a log. {choices(given, NAMED_BACKGROUNDS)}")
        return from_log(read_states(given, self.domain, with_actions=False), self.domain)

    def _state_value(self) -> scores.Score:
        """A state's value by the policy, or the domain's `terminal_value` if episodes enter it only as they end."""
        value = scores.state_value(self.oracle, self.heads)
        model = self.survey.model(self._dynamics, self.survey.effort.pairs)
        if model is None:
            self._notes.append("The terminal states are too many to list, so mixed states all get the policy's value.")
            return value
        terminal = np.sort(self.space.key(model.terminal))

        def with_terminal_values(states: States) -> Floats:
            ended, values = locate(terminal, self.space.key(states))[1], np.empty(len(states))
            values[~ended] = value(states[~ended])
            if ended.any():
                values[ended] = self.domain.terminal_value(states[ended])
            return values

        return with_terminal_values
