"""The time limit ends the user's code wherever it hangs."""

import importlib
import signal
import time

import gymnasium
import numpy as np
import pytest

import stache_verify as sv
from stache_verify.claims.subject import join
from stache_verify.runtime import budget, signals
from stache_verify.tasks.audit import flip_costs

FACTORS = [sv.Factor.numerical("x", 0, 3)]
SPEC = [{"name": "p", "always": "x <= 3", "over": "reachable"}]


@pytest.fixture(autouse=True)
def _little_grace(monkeypatch):
    monkeypatch.setattr(budget, "_GRACE_SECONDS", 0.1)


def hang(*_):
    time.sleep(999)


class Stuck(gymnasium.Env):
    """Its episodes take one step. The parts in `hangs` hang, and `reset` and `step` only from the seed 2 on."""

    observation_space, action_space = gymnasium.spaces.Box(0, 3), gymnasium.spaces.Discrete(2)

    def __init__(self, hangs=("step",)):
        self.hangs, self.late = hangs, True
        self._reach("make")

    def _reach(self, part):
        if part in self.hangs and self.late:
            hang()

    def reset(self, seed=None, options=None):
        self.late = seed >= 2
        self._reach("reset")
        return np.float32([0]), {}

    def step(self, action):
        self._reach("step")
        return np.float32([1]), 1.0, True, False, {}

    def close(self):
        self._reach("close")


@pytest.fixture
def stuck(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Stuck-v0", gymnasium.envs.registration.EnvSpec("Stuck-v0", Stuck))
    return "Stuck-v0"


@pytest.mark.parametrize(("hangs", "episodes"), [("make", 0), ("reset", 2), ("step close", 2)])
def test_a_simulation_keeps_the_episodes_before_the_hang(stuck, hangs, episodes):
    domain = sv.Domain(FACTORS, actions=2)
    result = sv.simulate(lambda o: 0, domain, env=stuck, env_args={"hangs": hangs}, spec=SPEC, time=0.5)
    assert (result.status, result.episodes, result.properties[0].episodes) == ("unknown", episodes, episodes)
    assert "the environment gave no answer" in result.reason


def test_a_hang_in_the_comparison_with_the_environment_stops_the_task():
    with pytest.raises(budget.Undecided, match="the environment gave no answer"):
        sv.explain(lambda o: 0, sv.Domain(FACTORS, actions=2, env=Stuck), [0], time=0.2)


def test_an_environment_that_hangs_on_closing_does_not_hold_up_an_audit():
    def make():
        return Stuck(("close",))

    domain = sv.Domain(FACTORS, actions=2, initial=[0], dynamics=lambda state, _: [state["x"]], env=make)
    subject = join(domain, [sv.load_policy(lambda o: 0)], budget.Budget(0.2), compare=False)
    started = time.monotonic()
    with subject.budget.watching():
        flip_costs.expected_visits(subject, np.arange(4))
    assert time.monotonic() - started < 5


def test_dynamics_that_hang_leave_a_property_unknown():
    domain = sv.Domain(FACTORS, actions=2, initial=[0], dynamics=lambda s, a: hang() if s["x"] == 2 else [s["x"] + 1])
    assert sv.prove(lambda o: 0, domain, SPEC, time=0.2).status == "unknown"


def test_an_encoder_that_hangs_leaves_a_property_unknown():
    domain = sv.Domain([sv.Factor.numerical("x", 0, 999)], lambda s: hang() if s["x"] == 777 else [s["x"]], actions=2)
    assert sv.prove(lambda o: 0, domain, [{"name": "p", "always": "action == 0"}], time=0.2).status == "unknown"


def test_a_file_that_hangs_as_it_is_loaded_stops_the_task(tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "_LOADING_GRACE_SECONDS", 0.1)
    (tmp_path / "d.py").write_text("import time\ntime.sleep(999)\n")
    with pytest.raises(budget.Undecided, match="the domain's file gave no answer"):
        sv.prove(lambda o: 0, f"{tmp_path}/d.py:domain", SPEC, time=0.1)


def test_a_later_alarm_of_the_program_is_put_back():
    before = signal.setitimer(signal.ITIMER_REAL, 500)
    try:
        with pytest.raises(signals.Overdue), signals.alarm(0.01):
            hang()
        assert 400 < signal.getitimer(signal.ITIMER_REAL)[0] < 500
    finally:
        signal.setitimer(signal.ITIMER_REAL, *before)


def test_dynamics_that_hang_in_a_check_leave_it_unknown():
    def stay(observation):
        return 0

    proof = sv.prove(stay, sv.Domain(FACTORS, actions=2, initial=[0], dynamics=lambda s, a: [1]), SPEC)
    stuck = sv.Domain(FACTORS, actions=2, initial=[0], dynamics=hang)
    assert sv.check(proof, stay, stuck, time=0.2).status == "unknown"


def test_an_alarm_waits_for_an_import(tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text("import time\ntime.sleep(0.1)\nWHOLE = True\n")
    monkeypatch.syspath_prepend(tmp_path)
    with signals.alarm(0.01):
        assert importlib.import_module("slow_to_import").WHOLE
