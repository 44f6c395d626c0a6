"""Small random tasks, and the definitions in plain Python."""

import itertools
import math
import random
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

from stache_verify.domains.domain import Domain
from stache_verify.space.factor import Factor


@dataclass
class Task:
    sizes: tuple
    actions: int
    rule: str | None
    states: list  # the valid ones
    moves: dict  # (state, action): [(probability, successor, reward, terminated)]
    starts: list
    q: dict  # a policy's scores, by state
    u: dict
    state: tuple  # one that an episode acts in

    @property
    def names(self):
        return [f"x{i}" for i in range(len(self.sizes))]

    def domain(self):
        return Domain(
            [Factor.numerical(name, 0, size - 1) for name, size in zip(self.names, self.sizes, strict=True)],
            actions=self.actions,
            valid=self.rule,
            dynamics=lambda state, action: self.moves[tuple(state.values()), action],
            initial=[dict(zip(self.names, start, strict=True)) for start in self.starts],
            terminal_value=lambda state: self.u[tuple(state.values())],
            discount=0.5,
        )

    def policy(self, observation):
        return self.q[tuple(int(x) for x in observation)]  # an invalid state is a KeyError

    def best(self, state):
        return int(np.argmax(self.q[state]))

    def reachable(self):
        seen, pending = set(self.starts), list(self.starts)
        while pending:
            state = pending.pop()
            onward = {t for a in range(self.actions) for _, t, _, end in self.moves[state, a] if not end}
            pending += onward - seen
            seen |= onward
        return sorted(seen)

    def terminal(self):
        acting = self.reachable()
        ends = {t for s in acting for a in range(self.actions) for _, t, _, end in self.moves[s, a] if end}
        return ends - set(acting)


def make_task(sizes, actions, holes, seed):
    rng = random.Random(seed)
    product = list(itertools.product(*map(range, sizes)))
    holes = holes and len(product) > 2
    states = [s for s in product if not holes or sum(s) != 1]
    ends = set(rng.sample(product[1:], len(product) // 4))
    acting = [s for s in states if s not in ends]

    def outcomes():
        targets = rng.choices([*acting, *sorted(ends)], k=2)
        return [
            (p, t, rng.randint(-5, 5), t in ends or rng.random() < 0.2)
            for p, t in zip((0.25, 0.75), targets, strict=True)
        ]

    task = Task(
        tuple(sizes),
        actions,
        " + ".join(f"x{i}" for i in range(len(sizes))) + " != 1" if holes else None,
        states,
        {(s, a): outcomes() for s in states for a in range(actions)},
        rng.sample(acting, min(2, len(acting))),
        {s: [rng.uniform(-9, 9) for _ in range(actions)] for s in states},
        {s: rng.randint(-9, 9) for s in product},
        None,
    )
    task.state = rng.choice(task.reachable())
    return task


def tasks(holes=None):
    sizes = st.lists(st.integers(1, 3), min_size=1, max_size=3)
    return st.builds(
        make_task, sizes, st.integers(2, 3), st.booleans() if holes is None else st.just(holes), st.integers(0, 999)
    )


def shapley(worth, players):
    """The mean over all orders of what each player adds."""
    values, known = [0.0] * players, {}
    for order in itertools.permutations(range(players)):
        for place, player in enumerate(order):
            before, after = frozenset(order[:place]), frozenset(order[: place + 1])
            for coalition in {before, after} - known.keys():
                known[coalition] = worth(coalition)
            values[player] += (known[after] - known[before]) / math.factorial(players)
    return values


def vector(result):
    return np.array(list(result.values.values()))
