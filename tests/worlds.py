"""Random small spaces, policies and networks, and the definitions worked out by plain enumeration."""

import copy
import itertools
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from unittest import mock

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from stache_verify import Domain, Factor, batched
from stache_verify.engines.cover import method

ACTIONS = ["a", "b", "c"]


@dataclass
class World:
    kinds: list
    sizes: list
    valid_text: str | None
    is_valid: object
    encoding: str = "vector"

    @property
    def names(self):
        return [f"f{i}" for i in range(len(self.sizes))]

    @property
    def domain(self):
        makers = {
            "numerical": lambda name, n: Factor.numerical(name, 0, n - 1),
            "categorical": lambda name, n: Factor.categorical(name, range(n)),
            "cyclic": lambda name, n: Factor.cyclic(name, range(n)),
        }
        factors = [makers[kind](name, n) for kind, name, n in zip(self.kinds, self.names, self.sizes, strict=True)]
        return Domain(factors, self.encoding, actions=ACTIONS, valid=self.valid_text)

    @property
    def product(self):
        return list(itertools.product(*map(range, self.sizes)))

    @property
    def states(self):
        return [state for state in self.product if self.is_valid(state)]

    def apart(self, a, b):
        steps = [abs(x - y) for x, y in zip(a, b, strict=True)]
        return [
            {"numerical": d, "categorical": min(d, 1), "cyclic": min(d, n - d)}[kind]
            for kind, n, d in zip(self.kinds, self.sizes, steps, strict=True)
        ]

    def distance(self, a, b):
        return sum(self.apart(a, b))


@st.composite
def conditions(draw, sizes):
    """(text, the same as a Python function)."""
    i, j = (draw(st.integers(0, len(sizes) - 1)) for _ in "ij")
    c, d = draw(st.integers(0, sizes[i] - 1)), draw(st.integers(0, sizes[j] - 1))
    return draw(
        st.sampled_from(
            [
                (f"f{i} != {c}", lambda s: s[i] != c),
                (f"f{i} != {c} or f{j} == {d}", lambda s: s[i] != c or s[j] == d),
                (f"f{i} + f{j} <= {c + d}", lambda s: s[i] + s[j] <= c + d),
                (f"f{i} - 2 * f{j} == {c - 2 * d}", lambda s: s[i] - 2 * s[j] == c - 2 * d),
                (f"-1.5 * (f{i} + f0) == -f{j} * 3 and f0 >= 0", lambda s: s[i] + s[0] == 2 * s[j]),
                (f"f{i} == f{j}", lambda s: s[i] == s[j]),
                (f"abs(f{i} - {c}) + 0.5 * f{j} > 0.5", lambda s: abs(s[i] - c) + Fraction(s[j], 2) > Fraction(1, 2)),
                (f"f{i} * f{j} not in [1, 2, {c}]", lambda s: s[i] * s[j] not in [1, 2, c]),
                (f"min(f{i}, 2) < (f{j} if f{i} > {c} else 3)", lambda s: min(s[i], 2) < (s[j] if s[i] > c else 3)),
            ]
        )
    )


@st.composite
def worlds(draw, most_size=5, most_states=300):
    count = draw(st.integers(1, 4))
    kinds = [draw(st.sampled_from(["numerical", "numerical", "categorical", "cyclic"])) for _ in range(count)]
    sizes = []
    for kind in kinds:
        room = most_states // int(np.prod(sizes))
        sizes.append(draw(st.integers(1, min(room, 5 if kind == "categorical" else most_size))))
    text, is_valid = draw(st.just((None, lambda _: True)) | conditions(sizes))
    world = World(kinds, sizes, text, is_valid)
    assume(world.states)
    return world


@st.composite
def tables(draw, world):
    """An action for each state: constant, nearly constant, or noisy."""
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    odd = random.random(world.sizes) < draw(st.sampled_from([0, 0.02, 0.1, 0.4]))
    return np.where(odd, random.integers(1, 3, world.sizes), 0)


def black_box(world, table):
    @batched
    def policy(observations):
        codes = observations.astype(int)
        assert all(world.is_valid(state) for state in codes.tolist()), "asked about an invalid state"
        return table[tuple(codes.T)]

    return policy


def network(seed, inputs, activation="ReLU", style="plain", outputs=3):
    import torch

    generator = torch.Generator().manual_seed(seed)
    widths = [inputs, *[6] * (1 + seed % 3), outputs]
    linear = [torch.nn.Linear(a, b) for a, b in itertools.pairwise(widths)]
    with torch.no_grad():
        for layer in linear:
            layer.weight.copy_(torch.randn(layer.weight.shape, generator=generator) * 0.5)
            layer.bias.copy_(torch.randn(layer.bias.shape, generator=generator))
        if style == "huge":
            linear[-1].weight *= 1e7
            linear[0].weight *= 1e3
        if style == "cancelling":  # two equal units with large opposite weights: only rounding tells them apart
            linear[-2].weight[1], linear[-2].bias[1] = linear[-2].weight[0], linear[-2].bias[0]
            linear[-1].weight[0, 0], linear[-1].weight[0, 1] = 3e6, -3e6
        if style == "tied":
            linear[-1].weight[1], linear[-1].bias[1] = linear[-1].weight[0], linear[-1].bias[0]
    layers = [part for layer in linear[:-1] for part in (layer, getattr(torch.nn, activation)())]
    return torch.nn.Sequential(*layers, linear[-1]).eval()


def network_actions(module, world):
    """Each state alone through torch."""
    import torch

    table = np.zeros(world.sizes, int)
    with torch.no_grad():
        for state in world.product:
            one_hot = [float(code == i) for code, n in zip(state, world.sizes, strict=True) for i in range(n)]
            row = torch.tensor([one_hot if world.encoding == "one_hot" else state], dtype=torch.float32)
            table[state] = module(row).argmax()
    return table


@contextmanager
def eager_bounds():
    """Bounds from the first cell on, where small cases would otherwise just be queried."""
    with mock.patch.object(method, "QUERIED_STATES", 0), mock.patch.object(method, "QUERIED_CELL", 2):
        yield


def by_definition(world, table, seed, frozen=(), target=None):
    """What `explain` must say."""
    free = [s for s in world.product if all(s[i] == seed[i] for i in frozen)]
    states = [s for s in free if world.is_valid(s)]
    changed = [s for s in states if (table[s] != table[seed] if target is None else table[s] == target)]
    least = min((world.distance(s, seed) for s in changed), default=None)
    region, boundary, front = {seed}, set(), [seed]
    for state in front:
        for other in states:
            if other not in region and world.distance(state, other) == 1:
                if table[other] == table[seed]:
                    region.add(other)
                    front.append(other)
                else:
                    boundary.add(other)
    minimal = [s for s in changed if world.distance(s, seed) == least]
    return {
        "status": "proved",
        "action": ACTIONS[table[seed]],
        "radius": least,
        "counterfactual_count": len(minimal),
        "counterfactuals": [
            {"state": dict(zip(world.names, s, strict=True)), "action": ACTIONS[table[s]]} for s in minimal
        ],
        "region": {"size": len(region), "boundary": len(boundary), "complete": True, "size_at_most": len(region)},
        "ball": sum(least is None or world.distance(s, seed) <= least for s in free),
    }


def stated(result, expected):
    return {key: result.to_dict()[key] for key in expected}


def moat_domain():
    factors = [Factor.numerical("x", 0, 11), Factor.numerical("y", 0, 11)]
    return Domain(factors, actions=["stay", "go"], valid="x != 5 or y == 11")


def corner(observation):
    return int(observation[0] >= 6 and observation[1] <= 8)


def altered(certificate, path, value):
    changed = place = copy.deepcopy(certificate)
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    return changed
