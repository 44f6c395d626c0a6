import copy

import gymnasium
import numpy as np
import pytest

from stache_verify import Domain, Factor, check, load_domain, prove
from stache_verify.tasks.init import init
from tests.plants.support import always, eventually, line, linear, windy

HALVING, IDLE = linear([-0.5]), linear([0.0])
STEPS = {"actions": ["down", "up"]}


def violated(policy, domain, prop):
    """Its verdict and certificate, once `check` has accepted that."""
    result = prove(policy, domain, [prop])
    assert result.status == "violated"
    assert check(result, policy).status == "accepted"
    return result.properties[0], result.certificate


def column(witness, name="x"):
    return np.array([step.state[name] for step in witness.trace])


def test_wind_and_sensor_error_are_used_only_as_needed():
    calm = violated(HALVING, windy(), always("x <= 0.09", tolerance={"x": 0.1}))[0].witness
    blown = violated(HALVING, windy(), always("abs(x) <= 0.199"))[0].witness
    both = violated(HALVING, windy(), always("abs(x) <= 0.299", tolerance={"x": 0.1}))[0].witness
    assert len(calm.trace) == 1 and calm.seen is None
    assert not any(step.seen for step in blown.trace) and abs(blown.state["x"]) > 0.199
    assert any(step.seen for step in both.trace) and abs(both.state["x"]) > 0.299
    for step, following in zip(both.trace, both.trace[1:], strict=False):
        seen, wind = (step.seen or step.state)["x"], step.disturbance["wind"]
        assert following.state["x"] == pytest.approx(step.state["x"] - seen / 2 + wind, abs=1e-7)


def test_a_push_in_time_with_a_swing_is_found():
    """A steady push moves this spring by 0.4 at most; one in step with it, by about 2.5."""
    let, following = {"w": "0.99 * v - 0.1 * x + 0.1 * push"}, {"x": "x + 0.1 * w", "v": "w"}
    plant = {"initial": {"x": 0, "v": 0}, "disturbance": {"push": [-0.2, 0.2]}, "let": let, "next": following}
    domain = Domain([Factor.numerical(name, -3, 3, real=True) for name in "xv"], controls=["u"], plant=plant)
    assert abs(violated(linear([0.0, 0.0]), domain, always("abs(x) <= 2"))[0].witness.state["x"]) > 2


def test_a_narrow_range_of_bad_starts_is_found():
    domain = line(next={"x": "1 / (1 + 1e10 * (x - 0.0371) ** 2)"})
    witness = violated(IDLE, domain, always("x <= 0.9", within=1))[0].witness
    assert witness.trace[0].state["x"] == pytest.approx(0.0371, abs=4e-6)


def test_a_slow_drift_is_followed_past_the_brief_runs():
    witness = violated(IDLE, line(next={"x": "x + 0.005"}), always("x <= 1.5025"))[0].witness
    assert len(witness.trace) == 282


def test_a_goal_is_missed_by_lateness_by_an_end_or_by_a_loop():
    rising = line(next={"x": "x + 0.1"}, ends="x > 0.55")
    late = violated(IDLE, rising, eventually("x >= 0.3", within=3))[0].witness
    ended = violated(IDLE, rising, eventually("x >= 2"))[0].witness
    looping = violated(IDLE, line(next={"x": "-x"}), eventually("x >= 2"))[0].witness
    assert (len(late.trace), late.terminated, late.loop) == (4, False, None)
    assert ended.terminated and ended.action is None and ended.state["x"] > 0.55
    assert column(looping)[looping.loop] == -looping.state["x"]


def test_a_limit_that_is_only_touched_breaks_a_strict_property():
    assert violated(IDLE, line(next={"x": "max(x - 0.7, -1.2)"}), always("x > -1.2"))[0].witness.state == {"x": -1.2}


def test_rounding_alone_is_no_violation():
    domain = line(initial={"x": 0.2}, next={"x": "x + 0.1"})
    assert prove(IDLE, domain, [always("x <= 0.3", within=1)]).status != "violated"


@pytest.mark.parametrize(
    ("plant", "status"),
    [
        ({"ends": "sqrt(x) > 9"}, "unknown"),
        ({"next": {"x": "x if sqrt(x) > 9 else x - 1"}}, "unknown"),
        ({"next": {"x": "x - 2 * tanh(1 / (x + 1))"}}, "unknown"),
        ({"ends": "1 / (x + 2) < -9"}, "unknown"),
        ({"ends": "x >= 0 and sqrt(x) > 9"}, "violated"),
    ],
)
def test_a_run_through_an_expression_without_a_value_is_no_witness(plant, status):
    domain = line(**{"initial": {"x": -1}, "next": {"x": "x - 1"}} | plant)
    assert prove(IDLE, domain, [always("x >= -2.5", within=3)]).status == status


def test_a_misreading_can_break_a_property_of_the_action():
    domain, homing = line(STEPS, next={"x": "x + 0.1 * (2 * action - 1)"}), linear([1.0], [-1.0])
    prop = always("action == 'down'", when="x >= 0.04", tolerance={"x": 0.05})
    witness = violated(homing, domain, prop)[0].witness
    assert witness.action == "up" and witness.seen["x"] < 0 < 0.04 <= witness.state["x"]


def test_heads_are_named_in_a_trace():
    domain = line({"actions": {"gear": ["low", "high"], "pedal": 3}}, next={"x": "x + pedal * (1 + (gear == 'high'))"})
    policy = linear(*[[0.0]] * 5, bias=[0.0, 1.0, 0.0, 0.0, 1.0])
    witness = violated(policy, domain, always("x < 7"))[0].witness
    assert witness.action == {"gear": "high", "pedal": 2} and len(witness.trace) == 3


def test_a_witness_is_a_run_of_the_real_environment_unless_it_needs_a_disturbance(tmp_path):
    text, coasting = init("MountainCar-v0", plant=True), linear(*[[0.0, 0.0]] * 3, bias=[0.0, 1.0, 0.0])
    (tmp_path / "car.toml").write_text(
        text.replace("# disturbance", "disturbance").replace("velocity +", "velocity + wind +")
    )
    domain = load_domain(tmp_path / "car.toml")
    verdict = violated(coasting, domain, eventually("position >= 0.5", within=20))[0]
    env = gymnasium.make("MountainCar-v0")
    env.reset()
    env.unwrapped.state = list(verdict.witness.trace[0].state.values())
    for _ in range(20):
        env.step(1)
    assert verdict.replayed_in == "MountainCar-v0" and tuple(verdict.witness.state.values()) == env.unwrapped.state
    blown = violated(coasting, domain, always("position <= -0.395"))[0]
    assert blown.replayed_in is None and "needs a disturbance" in blown.scope


@pytest.fixture(scope="module")
def certificates():
    rising, up = line(STEPS, next={"x": "x + 0.1 * action"}, ends="x > 0.55"), linear([0.0], [0.0], bias=[0.0, 1.0])
    cases = {
        "windy": (HALVING, windy(), always("abs(x) <= 0.28", tolerance={"x": 0.1})),
        "late": (up, rising, eventually("x >= 0.3", within=3)),
        "ended": (up, rising, eventually("x >= 2")),
        "loop": (IDLE, line(initial={"x": [0.1, 0.2]}, next={"x": "-x"}), eventually("x >= 2")),
        "control": (linear([0.0], bias=[0.5]), line(), always("u < 0.5")),
    }
    return {name: (case[0], violated(*case)[1]) for name, case in cases.items()}


def nudged(step, part, by):
    def change(trace, *_):
        (name,) = trace[step][part]
        trace[step][part][name] += by

    return change


def restated(**keys):
    return lambda trace, witness, stated, plant: stated.update(keys)


def replanted(**keys):
    return lambda trace, witness, stated, plant: plant.update(keys)


def rewitnessed(**keys):
    return lambda trace, witness, *_: witness.update(keys)


MUTATIONS = {
    "a state moved": ("late", nudged(1, "state", 1e-9), "do not allow step 0"),
    "a step dropped": ("late", lambda trace, *_: trace.pop(1), "do not allow step 0"),
    "the last step dropped": ("windy", lambda trace, *_: trace.pop(), "moves nothing"),
    "a step short": ("late", lambda trace, *_: trace.pop(), "could still reach"),
    "another action": ("late", lambda trace, *_: trace[1].update(action="down"), "acts otherwise at step 1"),
    "another control": ("windy", nudged(1, "action", 1e-4), "acts otherwise at step 1"),
    "another wind": ("windy", lambda trace, *_: trace[1]["disturbance"].update(wind=0), "do not allow step 1"),
    "no wind": ("windy", lambda trace, *_: trace[1].update(disturbance=None), "a disturbance"),
    "a state that is text": ("late", lambda trace, *_: trace[1]["state"].update(x="0"), "other than a number"),
    "less wind allowed": ("windy", replanted(disturbance={"wind": ["-0.05", "0.05"]}), "out of its range"),
    "less error allowed": ("windy", restated(tolerance={"x": "0.05"}), "exceeds the tolerance"),
    "the sensor frozen": ("windy", restated(freeze=["x"]), "exceeds the tolerance"),
    "other starts": ("late", replanted(initial={"x": ["0.5", "0.6"]}), "initial box"),
    "another equation": ("late", replanted(next={"x": "x + 0.2 * action"}), "do not allow step 0"),
    "an earlier end": ("late", replanted(ends="x > -0.5"), "ends the episode"),
    "no end": ("ended", replanted(ends=None), "ends the episode"),
    "a wider limit": ("windy", restated(always="abs(x) <= 0.31"), "meets the property"),
    "a limit that is met exactly": ("control", restated(always="u <= 0.5"), "meets the property"),
    "a condition without a value": ("control", restated(always="sqrt(-u) > 1"), "has no value"),
    "a division by zero": ("control", restated(always="1 / (u - 0.5) < 1"), "has no value"),
    "an overflow": ("control", restated(always="exp(1600 * u)" + " / 1e50" * 7 + " < 1"), "meets the property"),
    "an infinity that vanishes": ("loop", replanted(next={"x": "1 / (1 / (x - x)) - x"}), "do not allow step 0"),
    "another premise": ("windy", restated(when="abs(x) < 0.1"), "meets the property"),
    "a shorter horizon": ("windy", restated(within=1), "comes after"),
    "a longer deadline": ("late", restated(within=4), "could still reach"),
    "a goal on the way": ("ended", restated(eventually="0.2 < x < 0.35"), "reaches the goal"),
    "no loop": ("loop", rewitnessed(loop=None), "could still reach"),
    "another loop": ("loop", lambda trace, witness, *_: witness.update(loop=len(trace) - 1), "do not allow"),
    "a loop that is none": ("late", rewitnessed(loop=0), "do not allow step 3"),
    "an end with an action": ("late", rewitnessed(terminated=True), "acts after its end"),
}


@pytest.mark.parametrize("name", MUTATIONS)
def test_a_false_witness_is_rejected(certificates, name):
    case, mutate, fault = MUTATIONS[name]
    policy, certificate = certificates[case][0], copy.deepcopy(certificates[case][1])
    witness = certificate["claim"]["properties"][0]["witness"]
    mutate(witness["trace"], witness, certificate["claim"]["spec"][0], certificate["domain"]["plant"])
    witness.update({key: witness["trace"][-1][key] for key in ("state", "action", "seen")})
    result = check(certificate, policy)
    assert result.status == "rejected" and fault in result.reason


def clocked(following, **plant):
    factors = [Factor.numerical(name, -1, 1, real=True) for name in "xt"]
    table = {"initial": {"x": 0, "t": 1e12}, "next": {"x": following, "t": "t"}} | plant
    return Domain(factors, items=["x"], controls=["u"], plant=table)


@pytest.mark.parametrize("following", ["x", "x + 1e-15 * t", "x + (0.001 if t > 0 else t)"])
def test_a_large_factor_lends_no_rounding_to_a_small_one(following):
    certificate = copy.deepcopy(violated(IDLE, clocked("x + 0.05"), always("x < 0.01", within=1))[1])
    certificate["domain"]["plant"]["next"]["x"] = following
    result = check(certificate, IDLE)
    assert result.status == "rejected" and "do not allow step 0" in result.reason


class Hasty(gymnasium.Env):
    action_space, observation_space = gymnasium.spaces.Box(-1, 1), gymnasium.spaces.Box(-9, 9, (3,))

    def reset(self, *, seed=None):
        self.state = np.zeros(2)
        return np.zeros(3), {}

    def step(self, action):
        self.state = self.state + np.array([0.05 + 1e-14 * abs(self.state[1]), 0])
        return np.zeros(3), 0, False, False, {}


def test_a_real_run_that_is_off_by_more_than_rounding_gives_way_to_the_equations():
    """Beside the large factor, the comparison with the environment does not see the difference."""
    (verdict,) = prove(IDLE, clocked("x + 0.05", env=Hasty), [always("x < 0.01", within=1)]).properties
    assert verdict.replayed_in is None and verdict.witness.state["x"] == 0.05


def test_a_witness_does_not_pass_for_a_proof(certificates):
    policy, certificate = certificates["late"][0], copy.deepcopy(certificates["late"][1])
    certificate["claim"]["status"] = certificate["claim"]["properties"][0]["status"] = "proved"
    assert check(certificate, policy).status == "rejected"


@pytest.mark.parametrize(("limit", "status"), [("x <= 0.45", "accepted"), ("x <= 0.5", "rejected")])
def test_the_last_bits_of_a_stated_control_decide_nothing(limit, status):
    """The true control is 0.25, so x is 0, 0.25 and 0.5. Another machine might have stated it a little higher."""
    policy, domain = linear([0.0], bias=[0.25]), line(initial={"x": 0}, next={"x": "x + u"})
    certificate = copy.deepcopy(violated(policy, domain, always("x <= 0.45", within=2))[1])
    certificate["claim"]["spec"][0]["always"] = limit
    witness = certificate["claim"]["properties"][0]["witness"]
    for number, step in enumerate(witness["trace"]):
        step.update(state={"x": number * 0.250001}, action={"u": 0.250001})
    witness.update(state=step["state"], action=step["action"])
    assert check(certificate, policy).status == status
