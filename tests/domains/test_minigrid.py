import pickle
from collections import Counter

import cloudpickle
import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import FlattenObservation
from minigrid.core.grid import Grid
from minigrid.core.world_object import Door, Goal, Key, Lava
from minigrid.wrappers import FlatObsWrapper, FullyObsWrapper, ImgObsWrapper

from stache_verify.domains.builtins.registry import BUILTINS
from stache_verify.domains.load import load_domain
from stache_verify.domains.real_environment import check_encoder
from stache_verify.runtime.errors import InputError
from stache_verify.space.listing import count_states, valid_states
from stache_verify.space.observation import take

DIRECTIONS = ["right", "down", "left", "up"]
WHOLE = 1300  # states; larger domains are sampled
CASES = [(env_id, {}) for env_id in BUILTINS if env_id.startswith("MiniGrid")] + [
    ("MiniGrid-DistShift1-v0", {"width": 7, "height": 10, "strip2_row": 6, "agent_start_pos": None}),
    ("MiniGrid-DoorKey-8x8-v0", {"seed": 3, "agent_view_size": 5}),
    ("MiniGrid-LavaGapS7-v0", {"seed": 5, "agent_view_size": 9}),
]


def some_states(space, most):
    if count_states(space, space.valid, WHOLE) <= WHOLE:
        states = np.concatenate(list(valid_states(space)))
        return states if most is None else np.random.default_rng(0).permutation(states)[:most]
    states = np.random.default_rng(0).integers(space.sizes, size=(2000, len(space)))
    if "carrying" in space.names:  # few random states have a carried key at rest
        states[::4, -3:] = 0, 0, 1
    return states[space.is_valid(states)][: most or 300]


def put(env, state):
    """Arrange the real environment with MiniGrid's own objects, as its `_gen_grid` would."""
    if "DistShift" not in env.spec.id:
        env.grid = Grid(env.width, env.height)
        env.grid.wall_rect(0, 0, env.width, env.height)
        env.put_obj(Goal(), state.get("goal_x", env.width - 2), state.get("goal_y", env.height - 2))
    if "gap_x" in state:
        env.grid.vert_wall(state["gap_x"], 1, env.height - 2, Lava)
        env.grid.set(state["gap_x"], state["gap_y"], None)
    if "door" in state:
        env.grid.vert_wall(state["wall_x"], 0)
        door = Door("yellow", is_open=state["door"] == "open", is_locked=state["door"] == "locked")
        env.put_obj(door, state["wall_x"], state["door_y"])
        env.carrying = Key("yellow") if state["carrying"] == "true" else None
        if env.carrying is None:
            env.put_obj(Key("yellow"), state["key_x"], state["key_y"])
    env.agent_pos, env.agent_dir, env.step_count = (state["x"], state["y"]), DIRECTIONS.index(state["dir"]), 0


@pytest.fixture(scope="module", params=CASES, ids=str)
def pair(request):
    """Our domain, the real environment, and a function that puts it into a state."""
    env_id, arguments = request.param
    domain = load_domain(env_id, env_args=arguments)
    env = gymnasium.make(env_id, **{key: value for key, value in arguments.items() if key != "seed"}).unwrapped
    env.reset(seed=arguments.get("seed", 0))
    pinned = {name: int(text) for name, text in domain.space.shorthands.items() if text.isdigit()}
    return domain, env, lambda codes: put(env, pinned | domain.space.state(codes))


def test_every_encoding_equals_the_real_wrappers(pair):
    domain, env, arrange = pair
    states = some_states(domain.space, None)
    ours = {name: encoder.encode(states) for name, encoder in domain.encoders.items()}
    full = FullyObsWrapper(env)
    wrappers = [(base, FlatObsWrapper(base), FlattenObservation(ImgObsWrapper(base))) for base in (env, full)]
    names = [("dict", "image", "flat", "image_vector"), ("full_dict", "full", "full_flat", "full_vector")]
    assert set(ours) == {*names[0], *names[1]}
    for row, codes in enumerate(states):
        arrange(codes)
        seen = env.gen_obs()
        for (base, flat, vector), (as_dict, as_image, as_flat, as_vector) in zip(wrappers, names, strict=True):
            real = seen if base is env else full.observation(seen)
            parts = take(ours[as_dict], row)
            assert parts["direction"] == real["direction"]
            assert parts["image"].tobytes() == ours[as_image][row].tobytes() == real["image"].tobytes()
            assert ours[as_image][row].shape == real["image"].shape == domain.encoders[as_image].spec.shape
            assert np.array_equal(ours[as_flat][row], flat.observation(real))
            assert np.array_equal(ours[as_vector][row], vector.observation(real["image"]))


def snapshot(env):
    return env.grid.encode().tobytes(), tuple(env.agent_pos), env.agent_dir, env.carrying is None


def test_the_dynamics_equal_a_real_step(pair):
    domain, env, arrange = pair
    states = np.repeat(some_states(domain.space, 70 if "DoorKey-5" in domain.name else 14), 7, axis=0)
    actions = np.arange(len(states)) % 7
    found = domain.dynamics.step(states, actions)
    assert np.array_equal(found.source, np.arange(len(states)))
    assert np.array_equal(domain.dynamics.step(states[::-1], actions[::-1]).successors, found.successors[::-1])
    on = {name: domain.space.expression(name, "").holds(found.successors) for name in ("goal", "lava")}
    for row, codes in enumerate(states):
        arrange(codes)
        _, reward, terminated, _, _ = env.step(actions[row])
        assert (found.terminated[row], found.reward[row]) == (terminated, reward > 0)
        assert (on["goal"][row], on["lava"][row]) == (reward > 0, terminated and not reward)
        real = snapshot(env)
        arrange(found.successors[row])
        assert snapshot(env) == real


@pytest.mark.parametrize("env_id", ["MiniGrid-DoorKey-5x5-v0", "MiniGrid-DoorKey-6x6-v0", "MiniGrid-LavaGapS6-v0"])
def test_no_action_leaves_the_valid_states_except_onto_goal_or_lava(env_id):
    domain = load_domain(env_id)
    states = np.concatenate(list(valid_states(domain.space)))[:: 5 if "6x6" in env_id else 1]
    found = domain.dynamics.step(np.repeat(states, 7, axis=0), np.tile(np.arange(7), len(states)))
    assert np.array_equal(domain.space.is_valid(found.successors), ~found.terminated)
    assert np.array_equal(domain.space.expression("goal or lava", "").holds(found.successors), found.terminated)


@pytest.mark.parametrize(
    ("env_id", "arguments", "resets"),
    [
        ("MiniGrid-Empty-8x8-v0", {"agent_start_pos": [2, 3], "agent_start_dir": 3}, 5),
        ("MiniGrid-Empty-Random-5x5-v0", {}, 600),
        ("MiniGrid-DistShift1-v0", {"width": 7, "height": 4, "agent_start_pos": None}, 600),
        ("MiniGrid-LavaGapS7-v0", {}, 400),
        ("MiniGrid-DoorKey-5x5-v0", {}, 800),
        ("MiniGrid-DoorKey-6x6-v0", {"seed": 4}, 5),
    ],
)
def test_the_initial_distribution_is_that_of_reset(env_id, arguments, resets):
    domain = load_domain(env_id, env_args=arguments)
    env = domain.make_env()
    seen = Counter(tuple(domain.state_of(env, env.reset(seed=seed)[0])) for seed in range(resets))
    states, weights = domain.dynamics.initial()
    assert list(map(tuple, states)) == sorted(seen)
    counts = np.array([seen[tuple(state)] for state in states])
    assert (np.abs(counts - resets * weights) < 4 * np.sqrt(resets * weights)).all()


def test_each_wall_is_as_likely_though_more_states_start_with_one():
    domain = load_domain("MiniGrid-DoorKey-6x6-v0")
    states, weights = domain.dynamics.initial()
    walls = states[:, domain.space.column("wall_x")]
    assert np.bincount(walls).tolist() == [3 * 4 * 4 * 3, 3 * 4 * 8 * 7]
    assert np.bincount(walls, weights) == pytest.approx([0.5, 0.5])


def test_the_assumptions_say_whether_the_layout_is_factors_or_pinned():
    free, pinned = (load_domain("MiniGrid-LavaGapS7-v0", env_args=arguments) for arguments in ({}, {"seed": 5}))
    env = gymnasium.make("MiniGrid-LavaGapS7-v0").unwrapped
    env.reset(seed=5)
    assert (free.space.names, pinned.space.names) == (("x", "y", "dir", "gap_x", "gap_y"), ("x", "y", "dir"))
    assert "factors gap_x and gap_y" in free.assumptions[0]
    assert f"seed 5 (gap_x={env.gap_pos[0]}, gap_y={env.gap_pos[1]})" in pinned.assumptions[0]


def test_the_map_is_the_real_grid(pair):
    domain, env, arrange = pair
    for codes in some_states(domain.space, 5):
        arrange(codes)
        drawn = domain.grid_map(codes)
        things = {square: env.grid.get(*square) for square in np.ndindex(env.width, env.height)}
        assert drawn.terrain == {square: thing.type for square, thing in things.items() if thing}
        assert drawn.facing == drawn.moves[2] == tuple(env.dir_vec)


def test_a_used_domain_can_be_sent_to_a_worker():
    domain = load_domain("MiniGrid-DoorKey-5x5-v0", env_args={"seed": 1})
    start, _ = domain.dynamics.initial()
    domain.dynamics.step(start, np.array([0]))
    sent = pickle.loads(cloudpickle.dumps(domain))
    assert sent.grid_map(start[0]) == domain.grid_map(start[0])
    assert np.array_equal(*(one.dynamics.step(start, np.array([1])).successors for one in (sent, domain)))


def test_conformance_passes_every_encoding_and_stops_a_changed_one(monkeypatch):
    domain = load_domain("MiniGrid-DoorKey-6x6-v0")
    for encoder in domain.encoders.values():
        check_encoder(domain, encoder)
    image = domain.encoders["image"]
    encode = image.encode
    monkeypatch.setattr(image, "encode", lambda states: encode(states).transpose(0, 2, 1, 3))
    with pytest.raises(InputError, match=r"differs from the real environment at x=\d,y=\d,dir="):
        check_encoder(domain, image)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"agent_start_pos": [3, 1]}, "lava"),
        ({"agent_start_pos": [0, 1]}, "inside the walls"),
        ({"agent_view_size": 4}, "odd"),
        ({"width": 10**9}, "from 5 to"),
        ({"height": 5}, "strip2_row"),
    ],
)
def test_bad_arguments_are_refused(arguments, says):
    with pytest.raises(InputError, match=says):
        load_domain("MiniGrid-DistShift2-v0", env_args=arguments)
