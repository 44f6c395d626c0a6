"""Stable-Baselines3's own buffers as logs, live and pickled."""

import pickle

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common import buffers
from stable_baselines3.common.save_util import save_to_pkl

from stache_verify import Domain, Factor, InputError
from stache_verify.domains.logged import read_states
from tests.policies.support import WritesAFile

FACTORS = [Factor.numerical("time", 0, 9), Factor.numerical("env", 0, 1)]
DOMAIN, THRUST = Domain(FACTORS, actions=10), Domain(FACTORS, controls=["thrust"])
SEEN, CHOICE, RANGE = spaces.Box(0, 9, (2,)), spaces.Discrete(10), spaces.Box(0, 4, (1,))


def observed(time):
    return np.array([[time, 0], [time, 1]], np.float32)


def replay(steps, action_space=CHOICE, action=None, **options):
    """Four steps of two environments fit. The first environment's episode ends at time 1."""
    buffer = buffers.ReplayBuffer(8, SEEN, action_space, "cpu", n_envs=2, **options)
    for time in range(steps):
        taken = np.array([time, time] if action is None else action)
        buffer.add(observed(time), observed(time + 1), taken, np.zeros(2), np.array([time == 1, False]), [{}, {}])
    return buffer


def rollout(steps, action_space=CHOICE, action=None):
    buffer = buffers.RolloutBuffer(4, SEEN, action_space, "cpu", n_envs=2)
    for time in range(steps):
        taken = np.array([time, time] if action is None else action)
        buffer.add(observed(time), taken, np.zeros(2), np.array([time == 2, False]), torch.zeros(2), torch.zeros(2))
    return buffer


def trained_on(buffer):
    next(buffer.get())
    return buffer


@pytest.fixture(params=["live", "saved"])
def read(request, tmp_path):
    def read(buffer, domain=DOMAIN):
        save_to_pkl(tmp_path / "buffer.pkl", buffer)
        return read_states(buffer if request.param == "live" else tmp_path / "buffer.pkl", domain)

    return read


@pytest.mark.parametrize(
    ("make", "times"),
    [
        (lambda: replay(3), [0, 1, 2]),
        (lambda: replay(5), [1, 2, 3, 4]),
        (lambda: replay(4, optimize_memory_usage=True, handle_timeout_termination=False), [1, 2, 3]),
        (lambda: rollout(3), [0, 1, 2]),
        (lambda: trained_on(rollout(4)), [0, 1, 2, 3]),
    ],
    ids=["part filled", "wrapped around", "saving memory", "rollout", "rollout after training"],
)
def test_the_recorded_steps_in_order(read, make, times):
    log = read(make())
    assert log.values.tolist() == [[time, env] for env in (0, 1) for time in times]
    assert log.actions.tolist() == times * 2
    assert log.episodes.numbers.tolist() == [int(time > 1) for time in times] + [2] * len(times)


def test_controls_are_those_that_the_environment_got(read):
    assert read(replay(1, RANGE, [-1, 0.5]), THRUST).controls.tolist() == [[0], [3]]
    assert read(rollout(1, RANGE, [-1, 0.5]), THRUST).controls.tolist() == [[0], [0.5]]


def test_dict_observations(read):
    seen = spaces.Dict({"env": spaces.Discrete(2), "time": spaces.Box(0, 9, (1,))})
    buffer = buffers.DictReplayBuffer(8, seen, CHOICE, "cpu", n_envs=2)
    observation = {"env": np.array([0, 1]), "time": np.array([[3], [4]])}
    buffer.add(observation, observation, np.array([5, 6]), np.zeros(2), np.zeros(2), [{}, {}])
    factors = [Factor.numerical("a", 0, 9), Factor.numerical("b", 0, 1)]
    log = read(buffer, Domain(factors, shape={"time": [1], "env": 2}, actions=10))
    assert (log.values.tolist(), log.actions.tolist()) == ([[3, 0], [4, 1]], [5, 6])


def test_an_empty_buffer_has_no_rows(read):
    with pytest.raises(InputError, match="has no rows"):
        read(replay(0))


def test_the_pickle_is_not_run(tmp_path):
    buffer = replay(1)
    buffer.note = trap = WritesAFile(tmp_path / "written")
    (tmp_path / "log").write_bytes(pickle.dumps(buffer))
    assert len(read_states(tmp_path / "log", DOMAIN).lines) == 2
    (tmp_path / "log").write_bytes(pickle.dumps(trap))
    with pytest.raises(InputError, match="not a whole SB3 buffer"):
        read_states(tmp_path / "log", DOMAIN)
    assert not trap.path.exists()
