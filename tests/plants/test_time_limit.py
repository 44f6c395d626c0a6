"""`--time` holds for closed loops. The clock moves only while a slow policy, or slow dynamics, are called."""

import pytest

from stache_verify import Domain, Factor, check, prove
from stache_verify.engines.closed_loop.finite import probability
from stache_verify.engines.closed_loop.plant import falsifier, survey
from stache_verify.runtime.budget import Budget
from tests.plants.support import always, eventually, line, linear
from tests.runtime.test_time_limit import clock as clock

DRIFT = {"initial": {"x": 0}, "next": {"x": "x + 1 + u"}}


def ticking(clock, seconds, function, batched=False):
    def slow(*arguments):
        clock[0] += seconds
        return function(*arguments)

    slow.batched = batched
    return slow


def test_a_policy_that_is_slow_for_each_state_is_not_asked_past_the_limit(clock):
    result = prove(ticking(clock, 0.01, lambda seen: -0.5 * seen), line(), [always("x < 2")], time=3)
    assert result.status == "unknown" and 3 <= clock[0] <= 3.6


@pytest.mark.parametrize(("steps", "status"), [(50, "violated"), (110, "unknown"), (250, "unknown")])
def test_a_witness_is_replayed_and_checked_within_the_limit_or_is_given_up(clock, steps, status):
    """The run is made four times: in the search, alone, by the kernel, and in the check of the certificate."""
    policy = ticking(clock, 0.01, lambda seen: 0 * seen, batched=True)
    (verdict,) = prove(policy, line(**DRIFT), [always(f"x < {steps - 0.5}")], time=3.5).properties
    assert verdict.status == status and clock[0] <= 1.2 * 3.5
    assert steps != 110 or ("breaks it in float64" in verdict.scope and "time limit" in verdict.scope)


def test_the_runs_that_say_when_episodes_end_stop_in_time_and_say_how_far_they_got(clock, monkeypatch):
    def slowly(self, count, steps, runs=falsifier.Falsifier.random_runs):
        monkeypatch.setattr(Budget, "tick", ticking(clock, 0.05, Budget.tick))
        moments.extend(runs(self, count, steps))
        monkeypatch.undo()
        return moments

    moments = []
    monkeypatch.setattr(falsifier.Falsifier, "random_runs", slowly)
    (verdict,) = prove(linear([-0.5]), line(ends="x > 1"), [always("x < 0.5")], time=3).properties
    assert verdict.status == "proved" and clock[0] <= 3.6
    assert len(moments) < 100 and f"had ended by step {moments[-1].step}." in verdict.scope


def test_a_share_gets_no_survey_once_the_time_is_up(clock, monkeypatch):
    monkeypatch.setattr(survey, "_answers", ticking(clock, 0.1, survey._answers))
    result = prove(linear([-0.5]), line(), [always("x < 0.5", within=200)], gap=0.01, time=3)
    share = result.properties[0].violating_share
    assert (share.at_least, share.at_most) == (0, 1) and "time limit" in share.reason and clock[0] <= 3.6
    assert check(result, linear([-0.5])).status == "accepted"


def corridor(length, dynamics):
    return Domain([Factor.numerical("x", 0, length)], actions=2, dynamics=dynamics, initial={"x": 0})


@pytest.mark.parametrize(("seconds", "status"), [(0.001, "proved"), (0.002, "unknown")])
def test_exploring_leaves_time_to_step_every_state_again(clock, seconds, status):
    dynamics = ticking(clock, seconds, lambda state, action: {"x": min(state["x"] + 1, 300)})
    result = prove(lambda seen: 0, corridor(300, dynamics), [always("x <= 300")], time=3.5)
    assert result.status == status and clock[0] <= 1.2 * 3.5


def test_value_iteration_leaves_time_to_do_its_rounds_again(clock, monkeypatch):
    def slowly(*arguments, iterate=probability._iterate):
        return iterate(*arguments[:-1], ticking(clock, 0.1, arguments[-1]))

    def dynamics(state, action):
        return [(0.99, state, 0, False), (0.01, {"x": 1}, 0, False)]

    monkeypatch.setattr(probability, "_iterate", slowly)
    for within, status in [(12, "proved"), (25, "unknown")]:
        spec = [eventually("x == 1", within=within, at_least=0.05)]
        assert prove(lambda seen: 0, corridor(1, dynamics), spec, time=3).status == status


def test_slow_dynamics_are_stopped_within_a_batch(clock):
    dynamics = ticking(clock, 0.001, lambda state, action: state)
    everywhere = Domain([Factor.numerical("x", 0, 10_000)], actions=2, dynamics=dynamics, initial="x >= 0")
    assert prove(lambda seen: 0, everywhere, [always("x >= 0")], time=3).status == "unknown" and clock[0] <= 3.6
