"""Small domains and policies, and the definitions by plain enumeration."""

import itertools
import json

import numpy as np
import torch
from hypothesis import strategies as st

from stache_verify import Domain, Factor
from stache_verify.cli.main import run

# Each expression with its meaning in Python. Every drawn domain has the numerical factors x and y.
CONDITIONS = {
    None: lambda x, y: True,
    "x != y": lambda x, y: x != y,
    "x + y != 3": lambda x, y: x + y != 3,
    "x <= 2 or y >= 2": lambda x, y: x <= 2 or y >= 2,
    "abs(x - y) <= 1": lambda x, y: abs(x - y) <= 1,
    "x >= 1 and y != 1": lambda x, y: x >= 1 and y != 1,
}


class World:
    def __init__(self, sizes, kinds, valid):
        self.sizes, self.kinds = sizes, ["numerical", "numerical", *kinds]
        self.names = list("xyzw"[: len(sizes)])
        factors = [
            Factor.numerical(name, 0, size - 1)
            if kind == "numerical"
            else getattr(Factor, kind)(name, [*"abcde"[:size]])
            for name, size, kind in zip(self.names, sizes, self.kinds, strict=True)
        ]
        self.domain = Domain(factors, actions=3, valid=valid)
        self.states = [s for s in itertools.product(*map(range, sizes)) if CONDITIONS[valid](*s[:2])]

    def scope(self, when):
        return [state for state in self.states if CONDITIONS[when](*state[:2])]

    def codes(self, state):
        return tuple("abcde".index(v) if isinstance(v, str) else v for v in state.values())

    def distance(self, a, b):
        steps = ((abs(p - q), size, kind) for p, q, size, kind in zip(a, b, self.sizes, self.kinds, strict=True))
        return sum({"numerical": d, "categorical": min(d, 1), "cyclic": min(d, n - d)}[kind] for d, n, kind in steps)

    def radius(self, act, seed, frozen=(), target=None):
        near = [s for s in self.states if all(s[i] == seed[i] for i in frozen)]
        others = [s for s in near if (act[s] != act[seed] if target is None else act[s] == target)]
        return min((self.distance(seed, other) for other in others), default=np.inf)


@st.composite
def worlds(draw, widest=5):
    kinds = draw(st.lists(st.sampled_from(["numerical", "categorical", "cyclic"]), max_size=2))
    sizes = [draw(st.integers(2, widest)), draw(st.integers(1, widest)), *(draw(st.integers(1, 5)) for _ in kinds)]
    return World(sizes, kinds, draw(st.sampled_from(list(CONDITIONS))))


def tables(world, seed, share):
    """A table with a few patches of each action, and a copy in which about this share is drawn again."""
    random, grid = np.random.default_rng(seed), np.indices(world.sizes).reshape(len(world.sizes), -1).T
    old = (grid @ random.normal(size=(len(world.sizes), 3)) + 2 * random.normal(size=3)).argmax(axis=1)
    return old, np.where(random.random(len(old)) < share, random.integers(3, size=len(old)), old)


def network(inputs, seed, nudge=0.0, activation=torch.nn.ReLU):
    torch.manual_seed(seed)
    module = torch.nn.Sequential(torch.nn.Linear(inputs, 6), activation(), torch.nn.Linear(6, 3))
    with torch.no_grad():
        module[2].weight *= 3
        for parameter in module.parameters():
            parameter += nudge * torch.randn_like(parameter)
    return module


def linear(weights, bias):
    """Action 1 where weights . x + bias > 0."""
    module = torch.nn.Linear(len(weights), 2)
    with torch.no_grad():
        module.weight[:] = torch.tensor([[0.0] * len(weights), weights])
        module.bias[:] = torch.tensor([0.0, bias])
    return torch.nn.Sequential(module)


def actions(world, policy):
    if isinstance(policy, np.ndarray):
        return {state: int(policy.reshape(world.sizes)[state]) for state in world.states}
    with torch.no_grad():
        return {s: int(policy(torch.tensor([s], dtype=torch.float32)).argmax()) for s in world.states}


def corridor():
    """From x = 0 to the end at x = 4. `walk` and `stroll` both step on, `wait` does not; each step costs 1."""

    def step(state, action):
        x = min(state["x"] + (action != "wait"), 4)
        return {"x": x, "lane": state["lane"]}, -1.0, x == 4

    factors = [Factor.numerical("x", 0, 4), Factor.numerical("lane", 0, 1)]
    return Domain(factors, actions=["walk", "stroll", "wait"], dynamics=step, initial={"x": 0, "lane": 0})


def walker(**changed):
    """A table for the corridor that walks, except where named: x2=1 is `stroll` at x = 2, y2 the same in lane 1."""
    table = np.zeros((5, 2), int)
    for place, action in changed.items():
        table[int(place[1]), "xy".index(place[0])] = action
    return table.ravel()


def command(capfd, *arguments):
    """The exit status, and the JSON or else all that was printed."""
    capfd.readouterr()
    status = run([str(argument) for argument in arguments])
    out, err = capfd.readouterr()
    return status, json.loads(out) if "--json" in arguments and out else out + err


def write_line(folder, **policies):
    """A domain file with x from 0 to 9, and for each name a table that takes `high` from that x on."""
    (folder / "line.toml").write_text(
        'name = "line"\nactions = ["low", "high"]\n[[factor]]\nname = "x"\ntype = "numerical"\nlow = 0\nhigh = 9\n'
    )
    (folder / "rule.toml").write_text('[[property]]\nname = "calm"\nwhen = "x < 4"\nalways = "action == \'low\'"\n')
    for name, start in policies.items():
        np.save(folder / f"{name}.npy", (np.arange(10) >= start).astype(int))
