"""Step 9: the rule for an `always` property on a grid, or under sensor error."""

from collections import defaultdict
from typing import Any

import numpy as np

from .. import extras
from ..arrays import Ints, Ranks, States, distinct
from ..language.conditions import Condition
from ..queries import outputs_of
from ..reading import list_of
from ..sensors import Sensors
from ..world import World
from .cover import Cover
from .rule import NothingBad
from .seen_states import SeenStates


class Violations(NothingBad):
    """A `listed.QueryRule`. It collects the violations in queried cells, and `violating` returns them."""

    states: SeenStates

    def __init__(self, world: World, bad: Condition, noise: Sensors) -> None:
        super().__init__(world, SeenStates(bad, noise))
        self.scope, self.noise = self.states, noise
        self._suspects: dict[int, list[Ranks]] = defaultdict(list)  # by action: seen states that may cause a violation
        self._victims: list[Ranks] = []  # violating true states; used only if `bad` compares outputs

    def confirm(self, tree: Any, partial: bool = False) -> Cover:
        if list_of(tree, list) and tree and tree[0][:1] == ["groups"] and self.world.version > 1:
            self.states.groups = extras.sight.read_groups(tree[0], self.states.possible, self.noise, self.world)
            tree = tree[1:]
        return super().confirm(tree, partial)

    def outcomes(self, states: States) -> Ints:
        """The action in each state. It is 0 for a controller, or if the property mentions scores and no action."""
        if self.world.controls or (self.bad.forms and not self.bad.spoken_heads):
            return np.zeros((len(states), 1), np.int64)
        return self.world.policies[0].act(states)[:, None]

    def queried(self, states: States, outcomes: Ints) -> None:
        if self.bad.forms:
            outputs = outputs_of(self.world.policies[0], states)
            found = self.states.broken(states, outcomes[:, 0], outputs, self.world.tick)
            self._victims += [distinct(self.space.rank(true)) for true, _ in found]
            return
        for action, seen in self.states.suspects(states, outcomes[:, 0]):
            self._suspects[action].append(self.space.rank(seen))

    def violations(self) -> int:
        return len(self.violating())

    def violating(self) -> Ranks:
        """The true states that are bad because of what the policy does in the queried cells."""
        tick = self.world.tick
        found = [self.states.victims(action, np.concatenate(seen), tick) for action, seen in self._suspects.items()]
        return distinct(np.concatenate([np.zeros(0, self.space.rank_type), *self._victims, *found]))
