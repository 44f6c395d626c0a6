"""Backgrounds: the weighted states that stand in for the factors which a coalition does not see."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stache_verify.attribution.effort import AttributionEffort
from stache_verify.attribution.model import TransitionModel, every_action, explore
from stache_verify.attribution.sampling import Sample, sample_valid
from stache_verify.domains.domain import Domain
from stache_verify.domains.dynamics.transitions import Dynamics
from stache_verify.kernel.arrays import Floats, States, Tick
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError
from stache_verify.space.space import Space

_STARTS_PER_PAIR = 16  # listing an initial state costs about a sixteenth of one step of the dynamics


@dataclass(frozen=True)
class Background:
    kind: str  # where the states come from: "valid", "reachable", "visited", "log" or "rollouts"
    states: States  # distinct and valid, in rank order
    weights: Floats  # positive, and summing to 1
    sampled: bool = False
    notes: tuple[str, ...] = ()

    def thinned(self, space: Space, effort: AttributionEffort) -> "Background":
        """This background if it has at most `effort.listed` states, else a seeded sample of it."""
        if len(self.states) <= effort.listed:
            return self
        random = np.random.default_rng(effort.seed)
        if np.ptp(self.weights) == 0:
            rows = random.choice(len(self.states), effort.sample, replace=False)
        else:
            rows = random.choice(len(self.states), effort.sample, p=self.weights)
        return replace(tallied(space, self.kind, self.states[rows]), sampled=True, notes=self.notes)

    def noting(self, note: str) -> "Background":
        return replace(self, notes=(*self.notes, note))


def tallied(space: Space, kind: str, states: States, weights: Floats | None = None) -> Background:
    """A background of the distinct states, in which the weights of repeated states are added up."""
    _, first, which = np.unique(space.key(states), return_index=True, return_inverse=True)
    totals = np.bincount(which, weights).astype(np.float64)
    return Background(kind, states[first], totals / totals.sum())


class BackgroundSurvey:
    """Computes and caches the backgrounds and the transition model of a domain, given one valid state."""

    def __init__(self, domain: Domain, state: States, effort: AttributionEffort, tick: Tick) -> None:
        self.domain, self.space, self.state, self.effort, self.tick = domain, domain.space, state, effort, tick
        self._model: TransitionModel | None = None

    @cached_property
    def sample(self) -> Sample:
        effort = self.effort
        sizes = effort.listed, effort.sample, effort.sampling_work
        return sample_valid(self.space, self.state, *sizes, effort.seed, self.tick)

    def valid(self) -> Background:
        found = replace(tallied(self.space, "valid", self.sample.states), sampled=not self.sample.complete)
        if self.sample.uniform:
            return found
        return found.noting(
            "The valid states are too hard to draw uniformly, so the background comes from a random walk among them "
            "that starts at this state."
        )

    def default(self) -> Background:
        """The reachable states if at most `effort.pairs` state-action pairs reveal them all, else the valid states."""
        if self.domain.dynamics is None:
            return self.valid()
        found = self._reachable(self.effort.pairs)
        return found or self.valid().noting("The reachable states are too many to list here, so valid ones stand in.")

    def reachable(self) -> Background:
        """Equal weights on all non-terminal states that some sequence of actions reaches."""
        if (found := self._reachable(limits.MODEL_PAIRS)) is None:
            raise too_large(self.domain, "Use --background valid, or a log.")
        return found

    def _reachable(self, pairs: int) -> Background | None:
        dynamics = self.domain.require_dynamics("a background of reachable states")
        if hasattr(dynamics, "reachable_ranks"):  # the dynamics list them directly, as ranks to save memory
            ranks = dynamics.reachable_ranks()
            if sampled := len(ranks) > self.effort.listed:
                ranks = np.random.default_rng(self.effort.seed).choice(ranks, self.effort.sample, replace=False)
            return replace(tallied(self.space, "reachable", self.space.unrank(ranks)), sampled=sampled)
        model = self.model(dynamics, pairs)
        return None if model is None else tallied(self.space, "reachable", model.states)

    def starts(self, dynamics: Dynamics, pairs: int) -> tuple[States, Floats] | None:
        """The initial states and their probabilities; None if there may be too many to list.

        A built-in environment with very many valid states is assumed to have too many initial ones. A user's domain
        often starts in a few states of a vast space, so it gets that assumption only when `effort.quick` is set.
        """
        most = _STARTS_PER_PAIR * min(pairs, 1 << 18)
        assumed = self.effort.quick or (self.domain.has_env and self.domain.origin["source"] == "builtin")
        return None if assumed and self.space.size > most and self.sample.count > most else dynamics.initial()

    def model(self, dynamics: Dynamics, pairs: int) -> TransitionModel | None:
        """The transition model of all reachable states; None if it has more than `pairs` state-action pairs."""
        if self._model is None and self.domain.action and (starts := self.starts(dynamics, pairs)):
            start = self.space.unrank(dynamics.reachable_ranks()) if hasattr(dynamics, "reachable_ranks") else starts[0]
            self._model = explore(self.space, dynamics, start, every_action(self.domain.action.size), pairs, self.tick)
        return self._model


def too_large(domain: Domain, remedy: str) -> InputError:
    return InputError(
        f"The {domain.called} is too large to write out: the limit is {limits.MODEL_PAIRS:,} pairs of a state "
        f"and an action. {remedy}"
    )
