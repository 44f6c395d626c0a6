"""The policies, grids and seeded states that are measured."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

from stache_verify import Domain, Factor, batched, load_domain, load_policy
from stache_verify.claims.subject import join
from stache_verify.runtime.budget import Budget
from stache_verify.space.typed import parse_state

SEED = 0
_EPISODES = 5
_ENVIRONMENTS = {"cartpole": "CartPole-v1", "lunarlander": "LunarLander-v3", "mountaincar": "MountainCar-v0"}


class Absent(Exception):
    """A file or a package that a section needs."""


@dataclass(frozen=True)
class Folders:
    policies: Path
    domains: Path

    def stored(self, policy, domain):
        grid = self.domains / f"{domain}.toml"
        for path in (self.policies / policy.partition(":")[0], grid):
            if not path.is_file():
                raise Absent(f"there is no {path}; give --policies and --domains")
        return Stored(policy.removesuffix(".zip"), str(self.policies / policy), str(grid))


@dataclass(frozen=True)
class Stored:
    name: str
    policy: str
    domain: str

    def load(self):
        return load_policy(self.policy), load_domain(self.domain)


@dataclass(frozen=True)
class Untrained:
    """Two hidden ReLU layers with He's seeded initial weights and four actions, on factors from -1 to 1."""

    factors: int
    width: int
    step: str = "0.02"

    @property
    def name(self):
        return f"untrained {self.factors}-{self.width}-{self.width}-4"

    def load(self):
        random, sizes = np.random.default_rng(SEED), (self.factors, self.width, self.width, 4)
        layers = [(random.normal(0, (2 / a) ** 0.5, (b, a)), random.normal(0, 0.1, b)) for a, b in pairwise(sizes)]
        module = sequential((*layer, kind) for layer, kind in zip(layers, ("relu", "relu", None), strict=True))
        factors = [Factor.numerical(f"x{i}", -1, 1, self.step) for i in range(self.factors)]
        return load_policy(module), Domain(factors, actions=4)


@dataclass(frozen=True)
class Sphere:
    """A black box whose region around `CENTRE` is a sphere of at least `states` states, in a grid of 10^8."""

    states: int
    CENTRE = (50, 50, 50, 50)

    def load(self):
        squared = np.ceil((2 * self.states) ** 0.5 / np.pi) + 1

        def outside(observations):
            return (np.square(observations - 50) @ np.ones(4, np.float32) > squared).astype(np.int64)

        return load_policy(batched(outside)), Domain([Factor.numerical(name, 0, 99) for name in "abcd"], actions=2)


def sequential(layers):
    """A float32 torch module from (weight, bias, activation) triples."""
    steps = []
    for weight, bias, activation in layers:
        steps.append(torch.nn.Linear(*weight.shape[::-1]))
        steps[-1].load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
        steps += [{"relu": torch.nn.ReLU, "tanh": torch.nn.Tanh}[activation]()] if activation else []
    return torch.nn.Sequential(*steps).eval()


def oracle_of(source):
    policy, domain = source.load()
    return join(domain, [policy], Budget()).oracle


def random_states(source, count):
    """Uniform on the grid. A longer list starts with the shorter one."""
    space, random = source.load()[1].space, np.random.default_rng(SEED)
    return [space.text(random.integers(space.sizes)) for _ in range(count)]


def visited_states(source, count):
    """Uniform among the steps of the policy's own episodes that lie in the grid's ranges, moved to the grid."""
    import gymnasium

    try:
        environment = gymnasium.make(_ENVIRONMENTS[source.name.partition("-")[0]])
    except gymnasium.error.DependencyNotInstalled as error:
        raise Absent("LunarLander needs Box2D; run `pip install box2d`") from error
    oracle, seen = oracle_of(source), []
    for episode in range(_EPISODES):
        observation, ends = environment.reset(seed=SEED + episode)[0], ()
        while not any(ends):
            seen.append(observation)
            observation, _, *ends, _ = environment.step(int(oracle.policy.evaluate(observation[None]).actions[0]))
    space = oracle.space
    low, high = space.floats(np.array([0 * space.sizes, space.sizes - 1]))
    inside = [values for values in seen if ((low <= values) & (values <= high)).all()]
    chosen = np.random.default_rng(SEED).permutation(len(inside))[:count]
    return [space.text(parse_state(space, inside[row].tolist())) for row in chosen]
