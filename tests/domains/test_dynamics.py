from collections import defaultdict

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stache_verify.domains.domain import Domain
from stache_verify.domains.real_environment import check_encoder
from stache_verify.runtime.errors import InputError
from stache_verify.space.factor import Factor

FACTORS = [Factor.numerical("x", 0, 0.5, 0.1), Factor.categorical("mode", ["off", "on"])]


def batched(function):
    function.batched = True
    return function


def dynamics_of(function, initial="x == 0", **more):
    return Domain(FACTORS, actions=["stay", "go"], dynamics=function, initial=initial, **more).dynamics


def outcomes_of(function, **more):
    found = dynamics_of(function, **more).step(np.array([[1, 0], [1, 1]]), np.array([1, 1]))
    return np.column_stack([found.source, found.successors, found.probability, found.reward, found.terminated]).tolist()


@pytest.mark.parametrize("mark", [lambda function: function, batched], ids=["each", "batched"])
@pytest.mark.parametrize(
    ("form", "reward", "terminated"),
    [
        (lambda x, mode: {"mode": mode, "x": x}, 0, False),
        (lambda x, mode: (x, mode), 0, False),
        (lambda x, mode: (np.float32(x), mode), 0, False),
        (lambda x, mode: np.transpose([x, np.int64(mode == "on")]), 0, False),
        (lambda x, mode: ({"x": x, "mode": mode}, -1), -1, False),
        (lambda x, mode: ((x, mode), -1, True), -1, True),
        (lambda x, mode: [(1, (x, mode))], 0, False),
        (lambda x, mode: [(0.5, (x, mode), 1, True), (0.5, (x, mode), 3, True), (0, (99, mode))], 2, True),
        (lambda x, mode: ((p, {"x": x, "mode": mode}) for p in (0.25, 0.75)), 0, False),
    ],
)
def test_every_form_of_outcome_is_understood_and_float_noise_snaps(form, reward, terminated, mark):
    function = mark(lambda state, action: form(state["x"] + 0.2 * (action == "go") * (action == 1), state["mode"]))
    assert outcomes_of(function) == [[0, 3, 0, 1, reward, terminated], [1, 3, 1, 1, reward, terminated]]


@pytest.mark.parametrize("mark", [lambda function: function, batched], ids=["each", "batched"])
@pytest.mark.parametrize(
    ("result", "says"),
    [
        ((0.25, "on"), "x=0.1,mode=off under action go to x=0.25.*never rounded"),
        ((0.300001, "on"), "off the grid"),
        ((0.6, "on"), "off the grid"),
        ((np.nan, "on"), "off the grid"),
        ((0.5, "on"), "not valid"),
        ((0.1, "of"), "Did you mean 'off'"),
        ({"x": 0.1}, "no value for mode"),
        ({"x": 0.1, "mod": "on"}, "'mod'"),
        (None, "None"),
        ([], "Return a successor"),
        ([(0.5, (0.1, "on"))], "sum to 0.5"),
        ([(1.5, (0.1, "on")), (-0.5, (0.2, "on"))], "probability -0.5"),
        ([(np.nan, (0.1, "on"))], "probability nan"),
        (((0.1, "on"), False, -1), "terminated"),
        (((0.1, "on"), np.inf), "reward"),
    ],
)
def test_bad_outcomes_are_refused(result, says, mark):
    with pytest.raises(InputError, match=says):
        outcomes_of(mark(lambda state, action: result), valid="x < 0.5")


def test_dynamics_that_draw_an_outcome_at_random_are_refused():
    random = np.random.default_rng(0)
    with pytest.raises(InputError, match="not deterministic.*every outcome"):
        outcomes_of(lambda state, action: (0.2 if random.random() < 0.8 else 0, "on"))


def test_an_episode_may_end_in_an_invalid_state():
    assert outcomes_of(lambda state, action: ((0.5, "on"), 1, True), valid="x < 0.5")[0] == [0, 5, 1, 1, 1, True]


def test_a_misspelt_label_in_a_batch_is_an_error_and_isin_takes_names():
    with pytest.raises(InputError, match="no label 'og'"):
        outcomes_of(batched(lambda state, action: (0.1 * (action == "og"), 0)))
    moved = outcomes_of(batched(lambda state, action: (0.1 * np.isin(state["mode"], ["on"]), 0)))
    assert [outcome[1] for outcome in moved] == [0, 1]


@pytest.mark.parametrize("values", [[False, True], [True, False]])
@pytest.mark.parametrize(
    "latch", [lambda state, action: bool(state["lit"] or action), batched(lambda state, action: state["lit"] | action)]
)
def test_a_factor_of_false_and_true_is_a_bool_to_functions(values, latch):
    domain = Domain([Factor.categorical("lit", values)], actions=2, dynamics=latch, initial={"lit": False})
    off, on = values.index(False), values.index(True)
    found = domain.dynamics.step(np.array([[off], [off], [on]]), np.array([0, 1, 0]))
    assert found.successors.tolist() == [[off], [on], [on]]
    assert domain.dynamics.initial()[0].tolist() == [[off]]


OUTCOME = st.tuples(st.integers(0, 3), st.integers(0, 1), st.integers(0, 1), st.integers(-2, 2), st.booleans())


@given(
    st.lists(st.lists(OUTCOME, min_size=1, max_size=6).filter(lambda row: row[0][0]), min_size=1, max_size=4), st.data()
)
def test_merging_equals_plain_summation(table, data):
    def function(state, action):
        total = sum(outcome[0] for outcome in table[action])
        return [(w / total, {**state, "a": a, "b": b}, reward, ended) for w, a, b, reward, ended in table[action]]

    padding = data.draw(st.sampled_from([0, 4]))  # with it, ranks pass 64 bits
    factors = [Factor.numerical(name, 0, 10**6) for name in "abcdef"[: 2 + padding]]
    dynamics = Domain(factors, actions=len(table), dynamics=function, initial=[0] * len(factors)).dynamics
    found = dynamics.step(np.zeros((len(table), len(factors)), int), np.arange(len(table)))
    merged = defaultdict(list)
    for row in range(len(table)):
        for probability, successor, reward, ended in function({}, row):
            if probability:
                merged[row, successor["a"], successor["b"], ended].append((probability, probability * reward))
    assert np.column_stack([found.source, found.successors[:, :2], found.terminated]).tolist() == sorted(
        map(list, merged)
    )
    mass, paid = np.transpose([np.sum(merged[key], axis=0) for key in sorted(merged)])
    assert np.allclose(found.probability, mass) and np.allclose(found.reward, paid / mass)


@pytest.mark.parametrize(
    ("initial", "states", "weights"),
    [
        ({"x": 0.1, "mode": "on"}, [[1, 1]], [1]),
        ((0.1, "on"), [[1, 1]], [1]),
        ("x=0.1,mode=on", [[1, 1]], [1]),
        ("x == 0.2", [[2, 0], [2, 1]], [0.5, 0.5]),
        ([(0.3, "off"), (0.1, "on"), (0.1 + 0.2, 0)], [[1, 1], [3, 0]], [1 / 3, 2 / 3]),
        ([(3, (0.3, "off")), (1, {"x": 0, "mode": 1}), (0, (0.1, "on"))], [[0, 1], [3, 0]], [0.25, 0.75]),
        (np.array([[0.2, 1], [0.1, 0]]), [[1, 0], [2, 1]], [0.5, 0.5]),
        (lambda: [(0.1, "on")], [[1, 1]], [1]),
    ],
)
def test_every_form_of_initial_states_is_understood(initial, states, weights):
    found, probabilities = dynamics_of(lambda state, action: state, initial).initial()
    assert found.tolist() == states
    assert probabilities == pytest.approx(weights)


@pytest.mark.parametrize(
    ("initial", "says"),
    [
        ((0.15, "on"), "off the grid"),
        ((0.5, "on"), "not valid"),
        ([], "no initial"),
        ("x > 1", "no initial"),
        (None, "initial"),
    ],
)
def test_bad_initial_states_are_refused(initial, says):
    with pytest.raises(InputError, match=says):
        dynamics_of(lambda state, action: state, initial, valid="x < 0.5").initial()


def lake(encoder=lambda state: 4 * state["row"] + state["col"], slip=1 / 3, ends=True, initial=(0, 0)):
    """FrozenLake as a user would write it."""

    def move(state, action):
        dy, dx = [(0, -1), (1, 0), (0, 1), (-1, 0)][action % 4]
        row, col = min(max(state["row"] + dy, 0), 3), min(max(state["col"] + dx, 0), 3)
        return (row, col), 0, ends and "SFFFFHFHFFFHHFFG"[4 * row + col] in "HG"

    def dynamics(state, action):
        return [(p, *move(state, action + turn)) for p, turn in ((slip, -1), (1 - 2 * slip, 0), (slip, 1)) if p]

    return Domain(
        [Factor.numerical("row", 0, 3), Factor.numerical("col", 0, 3)],
        encoder,
        actions=4,
        dynamics=dynamics,
        initial=initial,
        env="FrozenLake-v1",
        read_state=lambda env, observation: divmod(env.unwrapped.s, 4),
    )


def test_a_faithful_domain_passes_both_comparisons():
    for domain in (lake(), lake("index"), lake("one_hot_index")):
        check_encoder(domain, *domain.encoders.values())
    assert "rollouts" in domain.require_dynamics("this test").origin


@pytest.mark.parametrize(
    ("encoder", "says"),
    [
        (lambda state: state["row"] + 4 * state["col"], r"at row=\d,col=\d: the encoder gives \d+ and the environment"),
        ("vector", r"shape \(2,\)"),
    ],
)
def test_an_encoder_that_differs_from_the_environment_is_refused_with_the_state(encoder, says):
    domain = lake(encoder)
    with pytest.raises(InputError, match=says):
        check_encoder(domain, *domain.encoders.values())


@pytest.mark.parametrize(
    ("fault", "says"),
    [
        ({"slip": 0}, "led to row=.*but the dynamics give"),
        ({"slip": 0.25}, "where the domain expects"),
        ({"ends": False}, "terminated"),
        ({"initial": (0, 1)}, "not an initial state"),
        ({"initial": "row == 0"}, "starts at .* where the domain expects"),
    ],
)
def test_dynamics_that_differ_from_the_environment_are_refused(fault, says):
    with pytest.raises(InputError, match=says):
        lake(**fault).require_dynamics("this test")


CARTPOLE = [Factor.numerical(name, -4, 4, 0.05) for name in ("x", "velocity", "angle", "spin")]


@pytest.mark.parametrize(
    "read_state", [None, lambda env, observation: np.round(observation * 20) / 20], ids=["raw", "rounded"]
)
def test_a_cartpole_rounded_to_a_grid_is_refused(read_state):
    physics = gymnasium.make("CartPole-v1").unwrapped

    def rounded(state, action):
        physics.state, physics.steps_beyond_terminated = np.array(list(state.values())), None
        observation, reward, terminated, _, _ = physics.step(action)
        return np.round(observation * 20) / 20, reward, terminated

    start = " and ".join(f"abs({factor.name}) <= 0.05" for factor in CARTPOLE)
    domain = Domain(CARTPOLE, actions=2, dynamics=rounded, initial=start, env="CartPole-v1", read_state=read_state)
    with pytest.raises(InputError, match="off the grid|differ from the real environment"):
        domain.require_dynamics("this test")


def test_an_encoder_of_real_readings_is_compared_unrounded():
    def domain(order):
        def encode(state):
            return [state[CARTPOLE[i].name] for i in order]

        return Domain(CARTPOLE, encode, env="CartPole-v1", read_state=lambda env, observation: env.unwrapped.state)

    right, swapped = domain([0, 1, 2, 3]), domain([0, 2, 1, 3])
    check_encoder(right, right.encoders["function"])
    with pytest.raises(InputError, match=r"at entry \[1\]"):
        check_encoder(swapped, swapped.encoders["function"])


def test_the_environment_gives_its_state_and_the_observation_under_any_encoder():
    domain = Domain(CARTPOLE, env="CartPole-v1")
    env = domain.make_env()
    observation = np.float32([0.01, -0.04, 0.1, 4])
    assert domain.state_of(env, observation).tolist() == [80, 79, 82, 160]
    assert np.array_equal(domain.observation_of(domain.encoders["vector"], env, observation), observation)
    with pytest.raises(InputError, match="spin is outside"):
        domain.state_of(env, observation * 2)
    with pytest.raises(InputError, match="no environment"):
        Domain(CARTPOLE).make_env()
