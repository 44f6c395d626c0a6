"""The number that an attribution averages over states: a weighted sum of scores, a control, or the state's value."""

from collections.abc import Callable

import numpy as np

from stache_verify.attribution.game import Game
from stache_verify.attribution.heads import Combinations
from stache_verify.kernel.arrays import Floats, States
from stache_verify.kernel.heads import head_columns
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.policies.policy import Output
from stache_verify.runtime.errors import PolicyError

Score = Callable[[States], Floats]  # one number for each state; the states must be valid

_REMEMBERED_STATES = 1 << 23
_ROWS, _SLOW_ROWS = 4096, 64  # states between checks of the time limit; fewer if asked one state at a time


def game_score(oracle: Oracle, game: Game, heads: Combinations) -> Score:
    columns, weights = heads.weighing(game)

    def weighed(output: Output) -> Floats:
        return (_scores(output)[:, columns] * weights).sum(axis=1)

    return _asked_once(oracle, lambda states: np.concatenate([*map(weighed, oracle.outputs(states))]))


def indicator_score(oracle: Oracle, game: Game, heads: Combinations) -> Score:
    """An action scores 1 where the policy takes it, and 0 elsewhere."""

    def score(states: States) -> Floats:
        taken, actions = heads.outcome(oracle.ask(states)), heads.outcome(game.actions)
        outcomes = np.bincount(actions, game.weights, minlength=int(taken.max(initial=0)) + 1)
        return np.asarray(outcomes[taken], np.float64)

    return score


def state_value(oracle: Oracle, heads: Combinations) -> Score:
    """The critic's value, else the best score of an allowed action."""

    def best(output: Output) -> Floats:
        scores = np.where(True if output.allowed is None else output.allowed, _scores(output), -np.inf)
        return np.sum([scores[:, part].max(axis=1) for part in head_columns(heads.sizes)], axis=0)

    def value(states: States) -> Floats:
        critic = oracle.values(states)
        return np.concatenate([*map(best, oracle.outputs(states))]) if critic is None else critic

    return _asked_once(oracle, value)


def _scores(output: Output) -> Floats:
    """The output's scores, or its controls, which a game treats in the same way."""
    if output.controls is not None:
        return output.controls.astype(np.float64)
    if output.scores is None:
        raise PolicyError("The policy gives scores in some states and only an action in others. Use --indicator.")
    return output.scores.astype(np.float64)


def _asked_once(oracle: Oracle, score: Score) -> Score:
    """Cache `score`: no state is evaluated twice within a call, nor between calls if the space is small."""
    space, budget = oracle.space, oracle.budget
    rows = _SLOW_ROWS if oracle.policy.rowwise and not oracle.policy.by_rank else _ROWS
    size = space.size if space.size <= _REMEMBERED_STATES else 0
    table, known = np.zeros(size), np.zeros(size, bool)

    def evaluated(states: States) -> Floats:
        values = np.empty(len(states))
        for start in range(0, len(states), rows):
            budget.tick()
            budget.spend(len(states[start : start + rows]))
            with np.errstate(invalid="ignore", over="ignore"):
                values[start : start + rows] = score(states[start : start + rows])
        if not (finite := np.isfinite(values)).all():
            raise PolicyError(
                f"The policy's scores at {space.text(states[finite.argmin()])} are not finite, so they have no mean. "
                "Give finite scores (and --mask for barred actions), or use --indicator."
            )
        return values

    def scored(states: States) -> Floats:
        keys = space.key(states)
        if not size:
            _, first, which = np.unique(keys, return_index=True, return_inverse=True)
            return evaluated(states[first])[which]
        new = np.unique(keys[~known[keys]])
        table[new], known[new] = evaluated(space.unrank(new)), True
        return table[keys]

    return scored
