import logging
from collections import defaultdict

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import MultiDiscrete, flatten

from stache_verify.domains.conformance import check_dynamics
from stache_verify.domains.load import load_domain
from stache_verify.domains.real_environment import check_encoder
from stache_verify.runtime.errors import InputError
from stache_verify.space.listing import valid_states

CASES = [
    ("Taxi-v4", {}),
    ("Taxi-v4", {"is_rainy": True}),
    ("Taxi-v4", {"is_rainy": True, "rainy_probability": 1}),
    ("FrozenLake-v1", {}),
    ("FrozenLake-v1", {"success_rate": 1}),
    ("FrozenLake-v1", {"desc": ["SFHFS", "FFFHG"], "reward_schedule": (9, -11, -1)}),
    ("FrozenLake-v1", {"desc": [["S"], ["F"], ["G"]], "is_slippery": False}),
    ("FrozenLake8x8-v1", {}),
    ("CliffWalking-v1", {}),
    ("CliffWalkingSlippery-v1", {}),
]


@pytest.fixture(scope="module", params=CASES, ids=str)
def pair(request):
    """Our domain, the real environment, and the factors' values for each of its state numbers."""
    env_id, arguments = request.param
    env = gymnasium.make(env_id, **arguments).unwrapped
    columns = env.ncol if "Lake" in env_id else 12
    states = [tuple(env.decode(i)) if "Taxi" in env_id else divmod(i, columns) for i in range(env.observation_space.n)]
    return load_domain(env_id, env_args=arguments), env, np.array(states)


def test_every_encoding_equals_the_environment_on_every_state(pair):
    domain, env, states = pair
    assert sum(map(len, valid_states(domain.space))) == len(states)
    real = {
        "index": range(len(states)),
        "one_hot_index": [flatten(env.observation_space, i) for i in range(len(states))],
        "vector": states,
        "one_hot": [flatten(MultiDiscrete(states.max(axis=0) + 1), state) for state in states],
    }
    for name, encoder in domain.encoders.items():
        assert np.array_equal(encoder.encode(states), real[name])
        check_encoder(domain, encoder)


def test_the_dynamics_are_the_table_without_zeros_or_repeats(pair):
    domain, env, states = pair
    pairs = np.random.default_rng(0).permutation(list(np.ndindex(len(states), env.action_space.n)))
    mass, paid = defaultdict(float), defaultdict(float)
    for row, (state, action) in enumerate(pairs):
        for probability, successor, reward, terminated in env.P[state][action]:
            if probability:
                mass[row, *states[successor], terminated] += probability
                paid[row, *states[successor], terminated] += probability * reward
    found = domain.require_dynamics("this test").step(states[pairs[:, 0]], pairs[:, 1])
    keys = list(map(tuple, np.column_stack([found.source, found.successors, found.terminated]).tolist()))
    assert keys == sorted(mass)
    assert np.allclose(found.probability, [mass[key] for key in keys])
    assert np.allclose(found.reward, [paid[key] / mass[key] for key in keys])
    initial, weights = domain.dynamics.initial()
    assert np.array_equal(initial, states[env.initial_state_distrib > 0])
    assert weights.sum() == pytest.approx(1)


def test_rainy_rollouts_agree_with_the_table():
    rainy = load_domain("Taxi-v4", env_args={"is_rainy": True})
    check_dynamics(rainy.environment, rainy.action, rainy.dynamics)


def test_the_maps_moves_and_fences_are_the_environments():
    for env_id, arguments in (("Taxi-v4", {}), ("FrozenLake8x8-v1", {"is_slippery": False}), ("CliffWalking-v1", {})):
        domain = load_domain(env_id, env_args=arguments)
        for state in np.concatenate(list(valid_states(domain.space)))[:: 20 if "Taxi" in env_id else 1]:
            drawn, here = domain.grid_map(state), (state[1], state[0])
            for action, (dx, dy) in drawn.moves.items() if here not in drawn.terrain else ():
                there = (here[0] + dx, here[1] + dy)
                inside = 0 <= there[0] < drawn.width and 0 <= there[1] < drawn.height
                there = there if inside and tuple(sorted([here, there])) not in drawn.fences else here
                step = domain.dynamics.step(state[None], np.array([action]))
                assert step.terminated[0] == (drawn.terrain.get(there) in ("hole", "goal"))
                assert tuple(step.successors[0, 1::-1]) == ((0, 3) if drawn.terrain.get(there) == "cliff" else there)
    landmarks = load_domain("Taxi-v4").grid_map(np.zeros(4, int)).landmarks
    assert landmarks == {(x, y): c for c, (y, x) in zip("RGYB", gymnasium.make("Taxi-v4").unwrapped.locs, strict=True)}


def test_the_lakes_shorthands_and_terminal_values():
    lake = load_domain("FrozenLake-v1", env_args={"desc": ["SFH", "HFG"], "reward_schedule": (9, -11, -1)})
    states = lake.space.unrank(np.arange(6))
    assert lake.space.expression("hole", "").holds(states).tolist() == [c == "H" for c in "SFHHFG"]
    assert lake.space.expression("goal", "").holds(states).tolist() == [c == "G" for c in "SFHHFG"]
    assert lake.terminal_value(states).tolist() == [0, 0, -10, -10, 0, 10]


def test_a_random_lake_is_pinned_by_a_seed_and_says_so():
    first, again, other = (load_domain("FrozenLake-v1", env_args={"map_name": None, "seed": s}) for s in (1, 1, 2))
    assert first.describe() == again.describe()
    assert first.space.shorthands != other.space.shorthands
    assert "seed 1" in first.assumptions[0]
    assert b"".join(first.make_env().unwrapped.desc[0]).decode() in first.assumptions[0]


def test_a_retired_id_is_mapped_with_a_notice(caplog):
    with caplog.at_level(logging.INFO, "stache_verify"):
        assert load_domain("taxi-v3").describe() == load_domain("Taxi-v4").describe()
    assert "Taxi-v3" in caplog.text


@pytest.mark.parametrize(
    ("env_id", "arguments", "says"),
    [
        ("Taxi-v3", {"is_rainy": True}, "Taxi-v4"),
        ("Taxi-v3", {"fickle_passenger": True}, "Taxi-v4"),
        ("Taxi-v4", {"rainy": True}, "Did you mean 'is_rainy'"),
        ("Taxi-v4", {"is_rainy": "no"}, "true or false"),
        ("Taxi-v4", {"rainy_probability": 1.5}, "0 to 1"),
        ("FrozenLake-v1", {"map_name": None}, "seed"),
        ("FrozenLake-v1", {"map_name": "5x5"}, "4x4"),
        ("FrozenLake-v1", {"desc": ["SF", "G"]}, "equal length"),
        ("FrozenLake-v1", {"desc": ["FF", "FG"]}, "an S"),
        ("FrozenLake-v1", {"desc": ["S" * 200] * 200}, "at most"),
        ("FrozenLake-v1", {"reward_schedule": [1, 0]}, "three numbers"),
    ],
)
def test_bad_arguments_are_refused(env_id, arguments, says):
    with pytest.raises(InputError, match=says):
        load_domain(env_id, env_args=arguments)


@pytest.mark.parametrize(
    ("env_id", "arguments", "says"), [("Taxi-v4", {"fickle_passenger": True}, "hidden"), ("Blackjack-v1", {}, "table")]
)
def test_dynamics_that_no_table_holds_are_refused(env_id, arguments, says):
    domain = load_domain(env_id, env_args=arguments)
    assert domain.dynamics is None
    with pytest.raises(InputError, match=says):
        domain.require_dynamics("a tube")


def test_blackjacks_valid_states_are_the_hands_and_encode_as_they_do():
    domain, env = load_domain("Blackjack-v1"), gymnasium.make("Blackjack-v1").unwrapped
    cards, real = range(1, 11), set()
    for hand in [[a, b, *more] for a in cards for b in cards for more in [[], *([c] for c in cards)]]:
        for card in cards if sum(hand) <= 21 else ():
            env.player, env.dealer = hand, [card, 5]
            real.add(env._get_obs())
    states = np.concatenate(list(valid_states(domain.space)))
    observations = domain.encoders["tuple"].encode(states).tolist()
    assert sorted(observations) == sorted(real)
    assert np.array_equal(domain.encoders["vector"].encode(states), observations)
    one_hot = [flatten(env.observation_space, observation) for observation in observations]
    assert np.array_equal(domain.encoders["one_hot"].encode(states), one_hot)
    assert np.array_equal(domain.encoders["index"].encode(states), np.ravel_multi_index(states.T, (32, 11, 2)))
    for encoder in domain.encoders.values():
        check_encoder(domain, encoder)
