"""Small environments, and the comparisons that every kind of policy must pass."""

import itertools

import gymnasium as gym
import numpy as np

from stache_verify.network.evaluation import graph_inputs
from stache_verify.policies.load import load_policy
from stache_verify.space.factor import Factor, action_factor
from stache_verify.space.observation import ObservationSpec
from stache_verify.space.space import Space

SPACE = Space([Factor.numerical("x", 0, 2), Factor.categorical("y", ["a", "b"])])
ACTIONS = action_factor(["left", "stay", "right"])
VECTOR = ObservationSpec("array", (4,))
GRID = np.array(list(itertools.product((-2.0, -0.3, 0.4, 3.0), repeat=4)), np.float32)


class Toy(gym.Env):
    """Random observations from any space; action 1 pays."""

    def __init__(self, observation_space, action_space=None):
        self.observation_space, self.action_space = observation_space, action_space or gym.spaces.Discrete(3)
        self.observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(np.all(action == 1)), True, False, {}

    def action_masks(self):
        return np.ones(3, bool)


def box(*shape):
    return gym.spaces.Box(-3, 3, shape)


def bound(source, spec=VECTOR, action=ACTIONS, space=SPACE, **options):
    return load_policy(source, **options).bind(space, action, spec)


def exact_scores(network, observations):
    return network.values(graph_inputs(network, observations).astype(np.float64))[network.output]


def assert_reads(policy, observations, scores):
    """The policy's `network` gives these scores, and both it and the runtime take their first maximum."""
    assert policy.network is not None, policy.unreadable
    np.testing.assert_allclose(exact_scores(policy.network, observations), scores, rtol=1e-4, atol=1e-5)
    ordered = np.sort(scores, axis=1)
    clear = ordered[:, -1] - ordered[:, -2] > 1e-4
    assert clear.any()
    assert (policy.evaluate(observations).actions == np.argmax(scores, axis=1))[clear].all()


class WritesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")
