"""Small extra queries around a state, for the report's figures. None of their results is certified."""

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.engines.exhaustive.question import Question
from stache_verify.kernel.arrays import States
from stache_verify.results.explanation import ActionMap, Counterfactual, Flip

_AXIS_STATES = 20_000  # the most states that `flips` queries, for all factors together
_MAP_SQUARES = 2_500


def counterfactual(subject: Subject, state: States, action: int) -> Counterfactual:
    return Counterfactual(subject.space.state(state), subject.action_at(state, action), state)


def flips(subject: Subject, question: Question) -> tuple[Flip, ...]:
    """For each free factor, the nearest counterfactual that moves it alone."""
    free = [i for i in range(len(subject.space)) if i not in question.frame.frozen]
    return tuple(_flip(subject, question, column, _AXIS_STATES // len(free)) for column in free)


def _flip(subject: Subject, question: Question, column: int, most: int) -> Flip:
    factor, origin = subject.space.factors[column], int(question.seed[column])
    codes = np.arange(factor.size)
    distance = factor.distance(codes, origin)
    farthest, searched = int(distance.max()), 0
    while searched < farthest and np.count_nonzero(distance <= 2 * searched + 1) <= max(most, 2):
        chosen = codes[(searched < distance) & (distance <= 2 * searched + 1)]
        states = np.repeat(question.seed[None], len(chosen), axis=0)
        states[:, column] = chosen[np.argsort(distance[chosen], kind="stable")]
        states = states[subject.space.is_valid(states)]
        actions = question.ask(states)
        searched = min(2 * searched + 1, farthest)
        if (changed := question.changes(actions)).any():
            state, action = states[changed.argmax()], int(actions[changed.argmax()])
            return Flip(
                factor.name, int(distance[state[column]]), counterfactual(subject, state, action), searched, False
            )
    return Flip(factor.name, None, None, searched, searched == farthest)


def action_map(subject: Subject, seed: States) -> ActionMap | None:
    """In a grid world, the action on each square with the other factors as they are."""
    layout, space = subject.domain.grid_map(seed), subject.space
    if layout is None:
        return None
    columns = [space.column(layout.x_factor), space.column(layout.y_factor)]
    if space.sizes[columns].prod() > _MAP_SQUARES:
        return None
    squares = np.indices(space.sizes[columns].tolist()).reshape(2, -1).T
    states = np.repeat(seed[None], len(squares), axis=0)
    states[:, columns] = squares
    states = states[space.is_valid(states)]
    return ActionMap(states, subject.oracle.ask(states))
