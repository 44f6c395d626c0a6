"""A background that weights states by how often the policy visits them: by the dynamics, in rollouts, or in a log."""

from dataclasses import replace
from typing import Any

import numpy as np

from stache_verify.attribution.background import Background, BackgroundSurvey, tallied
from stache_verify.attribution.model import explore
from stache_verify.domains.domain import Domain
from stache_verify.domains.dynamics.transitions import Dynamics
from stache_verify.domains.environment import HORIZON, closing, reset, step, step_limit
from stache_verify.domains.moves import EnvActions
from stache_verify.kernel.arrays import locate
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.runtime.errors import InputError
from stache_verify.space import named_states
from stache_verify.space.observation import as_batch
from stache_verify.tables.logs import Log, read_log

ROLLOUT_STEPS = 10_000

_MOST_STEPS = 100_000
_NEGLIGIBLE = 1e-15  # stop once the probability that an episode is still running is below this


def visited(survey: BackgroundSurvey, oracle: Oracle) -> Background:
    domain = survey.domain
    if oracle.policy.history is not None:
        raise InputError(
            "The policy's memory is held for this decision, so it cannot play episodes to find its visits. "
            "Give a log of visited states with --background FILE."
        )
    if domain.dynamics is not None:
        found = _from_model(survey, oracle, domain.require_dynamics("the policy's visits"))
        if found is not None:
            return found
    if not domain.has_env:
        raise InputError(
            f"The policy's visits need dynamics of a modest size or an environment to run, and the domain "
            f"{domain.name} has neither. Give a log of visited states with --background FILE."
        )
    return _from_rollouts(domain, oracle, survey.effort.seed)


def from_log(log: Log, domain: Domain, kind: str = "log") -> Background:
    """A background in which each row of the log counts once, at its nearest grid point."""
    rows, outside = len(log.outside), int(log.outside.sum())
    if outside == rows:
        raise InputError(f"No state of the {kind} lies inside the {domain.called}. Widen it, or use another log.")
    found = tallied(domain.space, kind, log.states[~log.outside])
    note = f"{outside:,} of the {rows:,} states of the {kind} are outside the domain, and are left out."
    return found.noting(note) if outside else found


def _from_model(survey: BackgroundSurvey, oracle: Oracle, dynamics: Dynamics) -> Background | None:
    space, pairs = survey.space, survey.effort.pairs
    if (starts := survey.starts(dynamics, pairs)) is None:
        return None
    model = explore(space, dynamics, starts[0], lambda states: oracle.ask(states)[:, None], pairs, survey.tick)
    if model is None:
        return None
    keys = space.key(model.states)
    order = np.argsort(keys)
    now, visits = np.zeros((2, len(keys)))
    now[order[locate(keys[order], space.key(starts[0]))[0]]] = starts[1]
    onward, horizon = model.transitions().T.tocsr(), _horizon(survey.domain)
    for _ in range(horizon):
        survey.tick()
        visits += now
        now = onward @ now
        if now.sum() < _NEGLIGIBLE:
            break
    found = tallied(space, "visited", model.states[visits > 0], visits[visits > 0])
    note = f"{now.sum():.1%} of the policy's episodes are cut off after {horizon:,} steps."
    return found.noting(note) if now.sum() >= 1e-3 else found


def _horizon(domain: Domain) -> int:
    if not domain.has_env:
        return HORIZON
    with closing(domain.make_env()) as env:
        return min(step_limit(env) or HORIZON, _MOST_STEPS)


def _from_rollouts(domain: Domain, oracle: Oracle, seed: int) -> Background:
    """Run episodes of up to HORIZON steps, in which the policy sees the environment's own unrounded observations."""
    rows: list[Any] = []
    random, episodes, cut = np.random.default_rng(seed), 0, 0
    with closing(domain.make_env()) as env:
        moves = EnvActions(domain.returns, env.action_space)
        while len(rows) < ROLLOUT_STEPS:
            observation = reset(env, int(random.integers(2**31)))[0]
            episodes += 1
            for _ in range(HORIZON):
                oracle.budget.tick()
                oracle.budget.spend(1)
                rows.append(domain.values_of(env, observation))
                if not domain.space.valid.holds_between(rows[-1][None])[0]:
                    break  # the policy is never shown an invalid state
                seen = as_batch(domain.observation_of(oracle.encoder, env, observation))
                output = oracle.guard.evaluate(seen, lambda _: named_states.values_text(domain.space, rows[-1]))
                move = moves.of(output.actions[0], None if output.controls is None else output.controls[0])
                observation, _, terminated, truncated, _ = step(env, move)
                if terminated or truncated:
                    break
            else:
                cut += 1
    found = replace(from_log(read_log(np.array(rows), domain.space), domain, "rollouts"), sampled=True)
    note = f"{cut:,} of the policy's {episodes:,} episodes are cut off after {HORIZON:,} steps."
    return found.noting(note) if cut else found
