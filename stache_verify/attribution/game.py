"""The Shapley game: its players, and the weights that each measure gives to the actions' scores.

Vanilla is the action's score. The counterfactual difference (CD) subtracts another action's score, and its average
(ACD) the mean of all the others. All three are linear in the scores, so each state needs only one number: the
weighted sum of its scores.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from stache_verify.domains.dynamics.transitions import Dynamics
from stache_verify.kernel.arrays import Floats, Ints, Mask, States
from stache_verify.results.attribution import Measure
from stache_verify.runtime.errors import InputError
from stache_verify.space.space import Space

TIE = 1e-9
REST = "*"  # in a group: every factor that no other group names

Groups = Mapping[str, str | Iterable[str]]


@dataclass(frozen=True)
class Players:
    names: tuple[str, ...]
    owner: Ints  # the player of each factor
    groups: dict[str, tuple[str, ...]]

    def __len__(self) -> int:
        return len(self.names)


@dataclass(frozen=True)
class Game:
    """What is attributed: the scores of `actions`, summed with `weights`. v(C) is that sum when only C is seen."""

    action: int
    against: int | None
    actions: Ints
    weights: Floats


@dataclass(frozen=True)
class Successor:
    """A next state, for an attribution on state values (--on v).

    v(C) is the sum, over the successors, of `weight` times the value of `state` when only the factors C are seen.
    """

    weight: float
    state: States
    terminated: bool


def players_of(space: Space, groups: Groups | None) -> Players:
    """Each group is a player, and so is each factor outside the groups.

    Players come in the order of their first factors.
    """
    if not isinstance(groups, Mapping | None):
        raise InputError("`groups` is not a dict. Give it as {'position': ['row', 'col']}.")
    grouped: dict[int, str] = {}
    rest = [str(name) for name, members in (groups or {}).items() if isinstance(members, str) and members == REST]
    for name, members in (groups or {}).items():
        if str(name) in rest:
            continue
        if not np.iterable(members) or not (columns := space.columns(members)):
            raise InputError(f"The group {name!r} has no factors. List them, as in position=row,col.")
        if twice := [space.names[column] for column in columns if column in grouped]:
            raise InputError(f"The factor {twice[0]} is in two groups. Put it in one.")
        grouped |= dict.fromkeys(columns, str(name))
    if len(rest) > 1:
        raise InputError(f"Two groups take the remaining factors ({REST}). Let one do so.")
    if rest:
        grouped = dict.fromkeys(range(len(space)), rest[0]) | grouped
    if taken := [name for i, name in enumerate(space.names) if i not in grouped and name in grouped.values()]:
        raise InputError(f"The group {taken[0]!r} has the name of a factor outside it. Give it another name.")
    owners = [grouped.get(i, name) for i, name in enumerate(space.names)]
    names = tuple(dict.fromkeys(owners))
    members_of = {
        name: tuple(factor for factor, owner in zip(space.names, owners, strict=True) if owner == name)
        for name in names
        if name in grouped.values()
    }
    return Players(names, np.array([names.index(owner) for owner in owners]), members_of)


def best_action(scores: Floats, among: Mask) -> int:
    """The first action in `among` whose score is within TIE of the best."""
    return int((among & (scores >= scores[among].max() - TIE)).argmax())


def game_of(measure: Measure, action: int, against: int | None, scores: Floats | None, available: Mask) -> Game:
    """The game for one measure. `scores` are the explained state's. CD without `against` takes the runner-up."""
    weights = np.zeros(len(available))
    weights[action] = 1
    rivals = available & (weights == 0)
    if measure != "vanilla" and against is None and not rivals.any():
        raise InputError("There is no other action here to compare with. Use --measure vanilla.")
    if measure == "acd":
        weights[rivals] = -1 / rivals.sum()
    elif measure == "cd":
        if against is None and scores is None and rivals.sum() > 1:
            raise InputError("The indicator of an action has no runner-up. Name the other action with --against.")
        if against is None:
            against = best_action(np.zeros(len(rivals)) if scores is None else scores, rivals)
        weights[against] -= 1
    actions = np.flatnonzero(weights)
    return Game(action, against, actions, weights[actions])


def successors_of(game: Game, dynamics: Dynamics, state: States) -> list[Successor]:
    """The distinct next states under the game's actions, weighted by the action's weight times the probability."""
    if not len(game.actions):
        return []
    moves = dynamics.step(np.tile(state, (len(game.actions), 1)), game.actions)
    ends, which = np.unique(np.column_stack((moves.successors, moves.terminated)), axis=0, return_inverse=True)
    weights = np.bincount(which.ravel(), game.weights[moves.source] * moves.probability)
    return [Successor(float(weight), end[:-1], bool(end[-1])) for weight, end in zip(weights, ends, strict=True)]
