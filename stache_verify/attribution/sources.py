"""From a request to each coalition's value, by way of the background or the model that its source needs."""

import os
from abc import ABC, abstractmethod
from functools import partial

import numpy as np

from stache_verify.attribution import merging, scores
from stache_verify.attribution.averaging import Conditional, Interventional
from stache_verify.attribution.background import Background, BackgroundSurvey, too_large
from stache_verify.attribution.game import Game, successors_of
from stache_verify.attribution.heads import Combinations
from stache_verify.attribution.model import TransitionModel, every_action, explore
from stache_verify.attribution.request import NAMED_BACKGROUNDS, Request
from stache_verify.attribution.shapley import Worth
from stache_verify.kernel.arrays import Floats, Mask, States, locate
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError, PolicyError, choices
from stache_verify.space.actions import head_sizes
from stache_verify.space.listing import count_states, valid_states


class Valuation(ABC):
    """Gives the coalitions' values. Its attributes record what was used, and are filled in as the work goes on."""

    scores: str
    background = ""
    background_states = 0
    background_sampled = False
    discount: float | None = None
    allowed: Mask | None = None  # the actions that a masked policy allows in the state

    def __init__(self, request: Request, survey: BackgroundSurvey) -> None:
        self.request, self.survey = request, survey
        self.domain, self.space, self.state = survey.domain, survey.space, survey.state
        sizes = head_sizes(self.domain.action)
        self.heads = Combinations(sizes, request.part) if sizes else None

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
        super().__init__(request, survey)
        self.oracle, self._notes = oracle, list[str]()
        self._mean: Interventional | Conditional | None = None
        self._own = next(oracle.outputs(self.state[None]))
        if (allowed := self._own.allowed) is not None:
            self.allowed = allowed[0] if self.heads is None else self.heads.allowed(allowed[0])
        if self._own.scores is None and self._own.controls is None and not request.indicator:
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
        own = self._own.scores if self._own.controls is None else self._own.controls
        if own is None:
            return None
        return own[0].astype(np.float64) if self.heads is None else self.heads.scores(own[0].astype(np.float64))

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
            return survey.default(cautious=self.request.quick)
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
        value = scores.state_value(self.oracle, head_sizes(self.domain.action))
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


class TaskValuation(Valuation):
    """For the sources `resolve` and `retrain`, which explain the task."""

    discount: float

    def __init__(self, request: Request, survey: BackgroundSurvey) -> None:
        super().__init__(request, survey)
        self._dynamics = self.domain.require_dynamics(f"the source {request.source}")
        given = (request.discount, self.domain.discount, merging.DISCOUNT)
        self.discount = float(next(discount for discount in given if discount is not None))
        self.scores = f"{'solved' if request.source == 'resolve' else 'learnt'} values of the task"
        self.background = request.named_background or "reachable"
        self._observers: merging.Observers | None = None

    def own_scores(self) -> Floats:
        return self._observed().q_values(self.state)

    def worth(self, game: Game) -> Worth:
        if self.request.on == "q":
            value = partial(self._observed().on_q, game, self.state)
        else:
            value = partial(self._observed().on_v, successors_of(game, self._dynamics, self.state))
        return lambda seen: np.array([value(row) for row in seen], np.float64)

    def notes(self) -> list[str]:
        learnt = f"Each coalition had {self.request.sweeps:,} sweeps of Q-learning, whose noise is in the values."
        return [learnt] if self.request.source == "retrain" else []

    def _observed(self) -> merging.Observers:
        if self._observers is None:
            model, discount, survey = self._model(), self.discount, self.survey
            self.background_states = len(model.states)
            if self.request.source == "resolve":
                solve = partial(merging.resolve, model, discount=discount, tick=survey.tick)
            else:
                sweeps, seed = self.request.sweeps, survey.effort.seed
                solve = partial(merging.retrain, model, discount=discount, tick=survey.tick, sweeps=sweeps, seed=seed)
            self._observers = merging.Observers(self.domain, model, solve)
        return self._observers

    def _model(self) -> TransitionModel:
        learning = self.request.source == "retrain"
        pairs = limits.RETRAIN_PAIRS if learning else limits.MODEL_PAIRS
        model = self._of_valid(pairs) if self.background == "valid" else self.survey.model(self._dynamics, pairs)
        if model is None and learning:
            raise InputError(
                f"The {self.domain.called} is too large to retrain on: the limit is {pairs:,} pairs of a state "
                "and an action. Use --source resolve or interventional."
            )
        if model is None:
            raise too_large(self.domain, "Use --source interventional.")
        if not (model.states == self.state).all(axis=1).any():
            raise InputError(
                f"No episode acts in {self.space.text(self.state)}: it is terminal or cannot be reached. "
                "Choose another state, or weigh all valid ones with --background valid."
            )
        return model

    def _of_valid(self, pairs: int) -> TransitionModel | None:
        space, tick, actions = self.space, self.survey.tick, self.domain.action.size if self.domain.action else 1
        if count_states(space, space.valid, pairs // actions, tick) > pairs // actions:
            return None
        states = np.concatenate([*valid_states(space, tick=tick)])
        return explore(space, self._dynamics, states, every_action(actions), pairs, tick)
