"""Attributions of a control and of a head, against values worked out by hand."""

import gymnasium
import numpy as np
import pytest

from stache_verify import Domain, Factor, InputError, attribute

FACTORS = [Factor.numerical("x", 0, 2), Factor.numerical("y", 0, 4)]  # their means are 1 and 2
MOTORS = Domain(FACTORS, controls=["left", "right"])
CAR = Domain(FACTORS, actions={"steer": ["left", "ahead", "right"], "pedal": 2})


def motors(seen):
    return [3 * seen[0] - seen[1], 0.5 * seen[1]]


def car(seen):
    return [0.0, seen[0], 4 * seen[0], 0.0, seen[1]]


def test_a_linear_control_gives_each_factor_its_own_term():
    first, second = attribute(motors, MOTORS, "2,3"), attribute(motors, MOTORS, "2,3", control="right")
    assert (first.values, first.full_value, first.empty_value) == ({"x": 3, "y": -1}, 3, 1)
    assert (second.values, second.question) == ({"x": 0, "y": 0.5}, "Why right=1.5?")
    assert first.to_dict().items() >= {"action": {"left": 3, "right": 1.5}, "control": "left"}.items()
    assert "--control" in first.notes[-1] and not second.notes


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ({"head": "steer"}, {"x": 4 - 1 / 2, "y": 0}),
        ({"head": "steer", "measure": "cd"}, {"x": 3, "y": 0}),
        ({"head": "steer", "measure": "cd", "action": "left", "against": "right"}, {"x": -4, "y": 0}),
        ({"head": "pedal", "measure": "vanilla"}, {"x": 0, "y": 2}),
        ({"head": "pedal", "measure": "vanilla", "indicator": True}, {"x": 0, "y": 1 / 5}),
        ({"measure": "vanilla"}, {"x": 4, "y": 2}),
        ({"measure": "cd", "against": "steer=ahead,pedal=0"}, {"x": 3, "y": 2}),
        ({}, {"x": 4 - 6 / 5, "y": 2 * (1 - 2 / 5)}),
    ],
)
def test_heads_alone_and_together(options, values):
    result = attribute(car, CAR, "2,4", **options)
    assert result.values == pytest.approx(values)
    assert result.action == {"steer": options.get("action", "right"), "pedal": 1}


def test_a_mask_takes_rivals_from_a_head():
    result = attribute(car, CAR, "2,4", head="steer", mask=lambda _: [0, 1, 1, 1, 1])
    assert (result.values, result.question) == ({"x": 3, "y": 0}, "Why steer=right rather than its other actions?")


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"control": "lift"}, "no control 'lift'.*left"),
        ({"head": "left"}, "has no heads"),
        ({"measure": "cd"}, "--measure cd is about a choice"),
        ({"indicator": True}, "--indicator is about a choice"),
    ],
)
def test_what_a_control_has_no_meaning_for(options, says):
    with pytest.raises(InputError, match=says):
        attribute(motors, MOTORS, "2,3", **options)


class Walker(gymnasium.Env):
    """It moves by its action, which must be one of its space."""

    observation_space = gymnasium.spaces.Box(0, 4, (2,))

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        self.place, self.steps = np.zeros(2, np.float32), 0
        return self.place, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.place, self.steps = np.minimum(self.place + action, 2).astype(np.float32), self.steps + 1
        return self.place, 0.0, False, self.steps == 2, {}


@pytest.mark.parametrize(
    ("space", "returns", "answer"),
    [
        (gymnasium.spaces.Box(0, 1, (2,)), {"controls": ["a", "b"]}, np.float32([1, 0])),
        (gymnasium.spaces.MultiDiscrete([2, 3]), {"actions": {"a": 2, "b": 3}}, [0.0, 1, 1, 0, 0]),
        (gymnasium.spaces.MultiBinary(2), {"actions": {"a": 2, "b": 2}}, [1.0, -1.0]),
    ],
)
def test_rollouts_give_the_environment_its_own_kind_of_action(space, returns, answer, monkeypatch):
    monkeypatch.setattr("stache_verify.attribution.visits.ROLLOUT_STEPS", 10)
    domain = Domain(FACTORS, env=lambda: Walker(space), **returns)
    result = attribute(
        lambda seen: np.multiply(answer, np.float32(1 - seen[0] / 4)), domain, "2,0", background="visited"
    )
    assert (result.background, result.background_states, result.values["y"]) == ("rollouts", 2, 0)
    assert result.values["x"] < 0
    with pytest.raises(InputError, match="environment's actions are"):
        attribute(
            lambda _: answer, Domain(FACTORS, env=lambda: Walker(gymnasium.spaces.MultiBinary(3)), **returns), "2,0"
        )


@pytest.mark.parametrize(
    ("horizon", "notes"), [(1, ["4 of the policy's 4 episodes are cut off after 1 steps."]), (2, [])]
)
def test_a_result_says_if_its_rollouts_were_cut_off(horizon, notes, monkeypatch):
    monkeypatch.setattr("stache_verify.attribution.visits.ROLLOUT_STEPS", 4)
    monkeypatch.setattr("stache_verify.attribution.visits.HORIZON", horizon)
    domain = Domain(FACTORS, env=lambda: Walker(gymnasium.spaces.Discrete(2)), actions=2)  # its episodes take 2 steps
    result = attribute(lambda seen: [0.0, seen[0] + 1], domain, "2,0", background="visited")
    assert [note for note in result.notes if "cut off" in note] == notes


def test_dynamics_with_heads_are_compared_with_the_environment():
    def domain(stride):
        def step(state, action):
            return min(state["x"] + action["a"], 2), min(state["y"] + stride * action["b"], 2)

        env = lambda: Walker(gymnasium.spaces.MultiDiscrete([2, 3]))  # noqa: E731
        return Domain(FACTORS, actions={"a": 2, "b": 3}, dynamics=step, initial=(0, 0), env=env)

    domain(1).require_dynamics("a test")
    with pytest.raises(InputError, match="dynamics differ"):
        domain(2).require_dynamics("a test")


def test_the_pendulums_angle_is_read_within_one_turn():
    factors = [Factor.numerical("angle", -3.2, 3.2, 0.2), Factor.numerical("spin", -8, 8, 0.5)]
    domain = Domain(factors, items=["cos(angle)", "sin(angle)", "spin"], controls=["torque"], env="Pendulum-v1")
    env = domain.make_env().unwrapped
    env.state = np.array([1 - 4 * np.pi, 2])
    assert domain.values_of(env, np.float32([np.cos(1), np.sin(1), 2])) == pytest.approx([1, 2])
