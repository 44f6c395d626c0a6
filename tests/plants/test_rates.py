"""Plants with rates, parameters and time, on loops whose answers are known, and the forgeries that must be rejected."""

import json
import math
import re
from functools import cache
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

from stache_verify import Domain, Factor, InputError, check, diff, prove, simulate, tube
from stache_verify.engines.closed_loop.plant import falsifier
from stache_verify.kernel.language.real_parser import RealParser
from stache_verify.kernel.plant.reals import Real, Reals
from tests.plants.loops import Problem, domain_of
from tests.plants.support import always, eventually, linear
from tests.worlds import altered

IDLE, DAMPING = linear([0.0, 0.0]), linear([-4.0, -3.0])
# One swing in each period: x = sin(time), which is 0 at every decision.
SWING = {"period": 6.2832, "initial": {"x": 0, "v": [0.9, 1]}, "rates": {"x": "v", "v": "u - x"}}
CART = {"period": 0.1, "initial": {"x": [0.5, 0.6], "v": 0}, "rates": {"x": "v", "v": "u"}}
PROOF, WITNESS = ("proof", "parts", 0, "proofs", 0), ("claim", "properties", 0, "witness")


@pytest.fixture(autouse=True)
def little_effort(monkeypatch):
    for name in ("BEFORE_PROOF", "AFTER_PROOF"):
        monkeypatch.setattr(falsifier, name, falsifier.SimulationEffort(runs=256, brief=20, long=80, generations=1))


def domain(plant, items=None, **changes):
    return domain_of(plant | changes, items, controls=["u"])


def decided(policy, plant, prop, **options):
    """The verdict, once its certificate has met the schema and been checked afresh."""
    import jsonschema

    result = prove(policy, plant, [prop], **options)
    certificate = json.loads(json.dumps(result.certificate))
    jsonschema.validate(certificate, json.loads((Path(__file__).parents[2] / "certificates/schema.json").read_text()))
    assert check(certificate, policy).status == "accepted"
    return result.properties[0]


def test_always_is_about_every_instant_and_eventually_about_the_decisions():
    safe = decided(IDLE, domain(SWING), always("x <= 1.05", within=2))
    assert safe.status == "proved" and 0 < safe.margin.at_least <= 0.05 <= safe.margin.at_most + 1e-4
    hit = decided(IDLE, domain(SWING), always("x <= 0.5", within=2))
    assert hit.witness.state["x"] > 0.5 and math.pi / 6 < hit.witness.trace[-1].time < 5 * math.pi / 6
    assert hit.margin.at_least is None and hit.margin.at_most == pytest.approx(-0.5, abs=0.01)
    assert decided(IDLE, domain(SWING), eventually("x >= 0.5", within=2)).status == "violated"


def test_a_disturbance_may_change_within_a_period():
    """Held for the period it moves x by 0.2 at most, and reversed halfway by 0.4."""
    windy = domain(SWING, initial={"x": 0, "v": 0}, disturbance={"w": [-0.1, 0.1]}, rates={"x": "v", "v": "u + w - x"})
    assert len(decided(IDLE, windy, always("abs(x) <= 0.3", within=1)).witness.trace[0].disturbance) > 1
    assert decided(IDLE, windy, always("abs(x) <= 0.45", within=1)).status == "proved"


@pytest.mark.parametrize(
    ("rate", "condition", "status"),
    [
        ("-1e5 * (v + x)", "v >= -0.7", "proved"),  # stiff: v jumps to -x at once
        ("-1e5 * (v + x)", "v >= -0.5", "violated"),
        ("u - 0.2 * sign(v)", "x >= 0.4", "proved"),
        ("1 if time >= 0.1 else 0", "v <= 0.101", "proved"),
        ("1 if time >= 0.1 else 0", "v <= 0.099", "violated"),
        ("100 + v ** 2", "v <= 50", "violated"),  # v = 10 tan(10 time) escapes at 0.157
        ("100 + v ** 2", "v >= -1", "unknown"),
        ("sqrt(0.55 - x)", "v >= -1", "unknown"),
    ],
)
def test_stiff_modes_jumps_and_escapes(rate, condition, status):
    verdict = decided(DAMPING, domain(CART, rates={"x": "v", "v": rate}), always(condition, within=2))
    assert verdict.status == status
    assert status != "unknown" or "even from a single start" in verdict.advice[1]


def test_an_unknown_at_a_pole_names_the_state_and_not_a_factor_that_has_not_grown():
    (verdict,) = prove(IDLE, domain(CART, rates={"x": "10", "v": "tan(x)"}), [always("v >= -999", within=2)]).properties
    assert verdict.status == "unknown" and "still narrow, around x = " in verdict.advice[0]


def test_the_last_action_is_judged_but_not_the_time_after_it():
    rising = domain(CART, rates={"x": "1", "v": "u"})
    assert decided(IDLE, rising, always("x + u <= 0.801", within=2)).status == "proved"
    assert decided(IDLE, rising, always("x + u <= 0.799", within=2)).status == "violated"


@cache
def settled():
    heavy = domain(CART, parameters={"m": [0.9, 1.1]}, let={"push": "u / m"}, rates={"x": "v", "v": "push"})
    return prove(DAMPING, heavy, [always("abs(x) <= 0.05", when="time >= 3")])


def test_with_an_unknown_mass_it_settles_and_stays():
    (verdict,) = settled().properties
    assert (verdict.status, verdict.method, verdict.steps, verdict.vacuous) == ("proved", "invariant", None, False)
    assert check(settled(), DAMPING).status == "accepted"


def test_the_start_of_an_invariant_is_not_taken_for_the_end_of_every_run():
    (verdict,) = prove(DAMPING, domain(CART, ends="x > 5"), [always("abs(x) <= 0.05", when="time >= 3")]).properties
    assert (verdict.method, verdict.ends_by) == ("invariant", None) and "None of 64 simulated runs" in verdict.scope


def test_a_run_that_may_still_arrive_has_no_margin_yet():
    """The runs from x >= 0.59 end 0.01 to 0.02 short of the goal. The others are further off by then, but arrive."""
    plant = domain(CART, rates={"x": "1", "v": "0"}, ends="time < 0.15 and x >= 0.69")
    verdict = decided(IDLE, plant, eventually("x >= 0.71 and (time < 0.15 or time > 0.55)"))
    assert verdict.status == "violated" and -0.0201 <= verdict.margin.at_most <= -0.0099


def test_a_sensors_bias_is_a_parameter_of_the_observation():
    """The cart comes to rest where the reading is 0."""
    biased = domain(CART, ["x + bias", "v"], parameters={"bias": [0, 0.1]})
    broken = decided(DAMPING, biased, always("x >= -0.09", within=40))
    assert broken.witness.state["bias"] > 0.08 and any("middle of its range" in text for text in biased.assumptions)
    assert decided(DAMPING, biased, always("x >= -0.12", within=40)).status == "proved"


def test_a_discrete_plant_has_an_exact_time_and_claims_nothing_between_steps():
    plant = domain({"period": 0.1, "initial": {"x": 0, "v": 0}, "next": {"x": "time + u", "v": "v"}})
    result = prove(IDLE, plant, [always("time <= 0.3 and x < 0.21", within=3), always("time < 0.3", within=3)])
    assert [verdict.status for verdict in result.properties] == ["proved", "violated"]
    assert any("nothing is claimed between" in text for text in result.assumptions)


@pytest.mark.parametrize(("rate", "why"), [("1", "v moves on like a clock"), ("sin(time) - v", "`time` is used")])
def test_no_invariant_is_sought_over_a_clock(rate, why):
    (verdict,) = prove(IDLE, domain(CART, rates={"x": "u - x", "v": rate}), [always("x <= 1")]).properties
    assert why in verdict.advice[0] and verdict.advice[1:] == ("Give `within`.",)


@cache
def bracketed():
    """x passes 0.975 from the quarter of the starts with the greatest speed."""
    return prove(IDLE, domain(SWING), [always("x <= 0.975", within=1)], gap=0.1)


def test_the_share_of_failing_starts_is_bracketed_and_drawn(tmp_path):
    share = bracketed().properties[0].violating_share
    assert share.at_least <= 0.25 <= share.at_most <= share.at_least + 0.1
    assert share.holds_where[0] == "0.9 <= v <= 0.95" and check(bracketed(), IDLE).status == "accepted"
    bracketed().save_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert all(f'data-figure="{name}-1"' in page for name in ("starts", "plane", "time", "answers", "margin"))
    assert "dv/dt" in page and "6.2832" in page


@pytest.mark.parametrize(
    "changes",
    [
        {"parameters": {"k": [0, 1]}, "rates": {"x": "k", "v": "0"}},
        {"initial": {"x": [0.5, 0.6], "v": [0, 1]}, "rates": {"x": "v", "v": "0"}},
    ],
)
def test_a_variable_that_no_other_moves_is_not_the_only_one_halved(changes):
    share = decided(IDLE, domain(CART, **changes), always("x <= 0.7", within=2), gap=0.08).violating_share
    assert share.at_least <= 0.25 <= share.at_most <= share.at_least + 0.08


@cache
def proved():
    return prove(DAMPING, domain(CART, rates={"x": "v", "v": "u + v ** 2"}), [always("x >= 0.25", within=6)])


def swapped(old, new):
    pieces = bracketed().certificate["proof"]["parts"][0]["proofs"][0]["share"]["pieces"]
    return [new if entry == old else entry for entry in pieces]


@pytest.mark.parametrize(
    ("result", "path", "value", "says"),
    [
        (proved, ("domain", "plant", "period"), "0.15", "may fail"),
        (proved, ("domain", "plant", "period"), "50", "no bounds"),
        (proved, ("domain", "plant", "rates", "x"), "2 * v", "may fail"),
        (proved, (*PROOF, "stepping"), [0, 1, 0], "stepping"),
        (proved, (*PROOF, "steps"), 5, "only 5 steps"),
        (proved, ("claim", "properties", 0, "margin", "at_least"), 0.2, "margin is shown only"),
        (settled, (*PROOF, "steps"), 5, "time still matters"),
        (settled, ("claim", "spec", 0, "when"), "time - x >= 3", "time still matters"),
        (settled, ("claim", "spec", 0, "when"), "time >= 1", "may fail"),
        (settled, ("domain", "plant", "parameters", "m"), ["0.9", "1.5"], "not listed|may fail|leaves the lattice"),
        (settled, (*PROOF, "lattice", "edges", 1, 2), 1e-3, "axis of its own"),
        (bracketed, ("claim", "spec", 0, "always"), "x <= 1.001", "does not surely break"),
        (bracketed, ("claim", "spec", 0, "within"), 0, "after the steps"),
        (bracketed, (*WITNESS, "trace", 0, "state", "v"), 0.9, "does not surely break"),
        (bracketed, (*WITNESS, "trace", 0, "time"), 1.0, "times"),
        (bracketed, ("claim", "properties", 0, "violating_share", "at_least"), 0.26, "shown to fail from"),
        (bracketed, ("claim", "properties", 0, "violating_share", "at_most"), 0.24, "shown to fail from"),
        (bracketed, (*PROOF, "share", "pieces"), lambda: swapped(["fails"], ["piece"]), "may fail"),
        (bracketed, (*PROOF, "share", "pieces"), lambda: swapped(["piece"], ["fails"]), "does not surely break"),
    ],
)
def test_a_forgery_is_rejected(result, path, value, says):
    certificate, policy = result().certificate, IDLE if result is bracketed else DAMPING
    found = check(altered(certificate, path, value() if callable(value) else value), policy)
    assert found.status == "rejected" and re.search(says, found.reason)


def test_the_other_tasks_take_such_a_plant(tmp_path):
    spec, weak = [always("x <= 0.4", when="time >= 0.6", within=8)], linear([-1.0, -3.0])
    plant = domain(CART, parameters={"m": [0.9, 1]}, rates={"x": "v", "v": "u / m"})
    first = prove(DAMPING, plant, spec, checkpoint=tmp_path / "work")
    assert prove(DAMPING, plant, spec, checkpoint=tmp_path / "work").certificate == first.certificate
    assert check(first, weak, retrained=True).status == "rejected"
    assert diff(DAMPING, weak, plant, spec=spec, action_tolerance=9).properties[0].trend == "broke"
    assert prove(weak, plant, spec, violations=True).violating_states[0].state.keys() == {"x", "v", "m"}
    assert [simulate(own, plant, spec=spec, episodes=3).status for own in (DAMPING, weak)] == ["tested", "violated"]
    (swung,) = simulate(IDLE, domain(SWING), spec=[always("x <= 0.5", within=1)], episodes=2).properties
    assert (swung.failures, swung.step) == (2, 0) and swung.state["x"] > 0.5
    assert check(bracketed(), linear([0.0, 0.1]), retrained=True).status == "rejected"


def test_workers_get_all_that_a_flow_with_rates_needs(monkeypatch):
    def spread(job, batches, here, store):
        job = cloudpickle.loads(cloudpickle.dumps(job))
        return (job.run(job.make(), cloudpickle.loads(cloudpickle.dumps(batch))) for batch in batches)

    heavy = domain(CART, parameters={"m": [0.9, 1.1]}, rates={"x": "v", "v": "u / m"})
    problem = Problem(DAMPING, heavy, always="abs(x) <= 0.7")
    alone = problem.attempt().proof
    monkeypatch.setattr(problem.subject.oracle.team, "map", spread)
    assert problem.attempt().proof == alone is not None


def test_a_tube_follows_the_run_from_grid_state_to_grid_state():
    rolling, options = domain(CART, period=0.3), {"action_tolerance": 1, "region": False}
    found = tube(IDLE, rolling, "x=0.5,v=0.7", steps=9, **options)
    assert [step.state["x"] for step in found.steps] == [0.5, 0.7, 0.9] and found.ending == "outside"
    with pytest.raises(InputError, match="Give --steps"):
        tube(IDLE, rolling, "x=0,v=0", **options)


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"next": {"x": "x", "v": "v"}}, "both `next` and `rates`"),
        ({"period": 0}, "`period` of \\[plant\\] is not positive"),
        ({"rates": {"x": "v"}}, "`rates` of \\[plant\\] says nothing of v"),
        ({"rates": {"x": "v", "v": "x ^ 2"}}, "`v` of \\[plant.rates\\].*x \\*\\* 2"),
        ({"rates": {"x": "v", "v": "atan2(x)"}}, "atan2\\(y, x\\)"),
        ({"let": {"period": 0.1}}, "Move it up"),
        ({"parameters": {"x": [0, 1]}}, "taken already"),
        ({"parameters": {"m": 1}, "rates": {"x": "v", "v": "u", "m": "0"}}, "never changes"),
        ({"let": {"push": "2 * u"}, "ends": "push > 1"}, "the policy's answer 'u'"),
    ],
)
def test_bad_equations_are_refused_with_the_key_and_the_cause(changes, says):
    with pytest.raises(InputError, match=says):
        Domain([Factor.numerical(name, -1, 1, 0.1) for name in "xv"], controls=["u"], plant=CART | changes)


@pytest.mark.parametrize("text", ["tan(x)", "log(x * x)", "atan(9 * y)", "atan2(y, x)", "atan2(0, x)", "sign(y)"])
def test_the_new_functions_in_real_arithmetic_hold_those_of_python(text):
    parser = RealParser("xy")
    formulas = parser.formulas([parser.number(text, "it")])
    for x, y in np.random.default_rng(0).normal(size=(5, 2)).tolist():
        (found,), due = (
            Reals(40).values(formulas, [Real.exactly(x), Real.exactly(y)]),
            eval(text, vars(math) | {"sign": np.sign, "x": x, "y": y}),
        )
        assert found.high - found.low < 1e-30 and float(found.low) == pytest.approx(due, rel=1e-14)
        assert formulas.evaluate(np.array([[x, y]]))[0, 0] == pytest.approx(due, rel=1e-14)


def test_a_zeroth_power_has_no_value_where_its_base_has_none():
    for start, holds in (([0.5, 0.6], True), ([-0.6, -0.5], False)):
        plant = domain(CART, initial={"x": start, "v": 0}, rates={"x": "v", "v": "log(x) ** 0"})
        assert (Problem(IDLE, plant, always="abs(v - 0.05) < 0.06", within=1).attempt().proof is not None) == holds


ROLLING = CART | {"initial": {"x": 0, "v": 0}, "rates": {"x": "1", "v": "u"}}


def with_ending(witness, terminated):
    """The same run, with the opposite word on whether its last step ends it."""
    last = witness["trace"][-1] | {"action": None if terminated else {"u": 0.0}}
    return witness | {"terminated": terminated, "action": last["action"], "trace": [*witness["trace"][:-1], last]}


@pytest.mark.parametrize(("ends", "terminated"), [("x > 0.15", True), ("x > 5", False), (None, False)])
def test_a_witness_cannot_lie_about_its_ending(ends, terminated):
    result = prove(IDLE, domain(ROLLING, ends=ends), [eventually("x > 9", within=2)])
    witness = result.certificate["claim"]["properties"][0]["witness"]
    assert witness["terminated"] == terminated and check(result, IDLE).status == "accepted"
    found = check(altered(result.certificate, WITNESS, with_ending(witness, not terminated)), IDLE)
    assert found.status == "rejected" and "whether its last step ends" in found.reason


@pytest.mark.parametrize("time", [0.2, 0.19])
def test_an_example_of_when_cannot_be_a_state_in_which_the_policy_does_not_act(time):
    """`when` first holds where the run ends. The forged example says that it goes on there, or stops just short."""
    plant, late = domain(ROLLING, ends="x > 0.15"), {"when": "time >= 0.2 or abs(v) < 0", "within": 3}
    example = prove(IDLE, plant, [always("x < 1", **late)]).certificate["proof"]["parts"][0]["proofs"][0]["example"]
    forged = with_ending(example, False)
    forged["trace"][-1]["time"] = time
    honest = prove(IDLE, plant, [always("u < 1", **late)])
    assert example["terminated"] and honest.properties[0].vacuous is not False
    certificate = altered(honest.certificate, ("claim", "properties", 0, "vacuous"), False)
    certificate["proof"]["parts"][0]["proofs"][0]["example"] = forged
    found = check(certificate, IDLE)
    assert found.status == "rejected" and "may keep the property" in found.reason


@pytest.mark.parametrize(("more", "mutated"), [({}, False), ({"tolerance": {"x": 0.001}}, True)])
def test_a_short_proof_of_the_whole_box_spares_the_mutations_unless_runs_are_disturbed(more, mutated):
    stages = []
    result = prove(DAMPING, domain(CART), [always("x >= 0.25", within=4, **more)], progress=stages.append)
    batches = {stage.split(" for ")[0] for stage in stages if stage.startswith("simulating")}
    assert result.status == "proved" and (len(batches) > 1) == mutated


def test_an_example_of_when_may_be_a_start_that_only_just_meets_it():
    plant = domain(ROLLING, ends="x > 0.15")
    result = prove(IDLE, plant, [always("u < 1", when="x <= 0", within=3)])
    assert result.properties[0].vacuous is False and check(result, IDLE).status == "accepted"
    found = check(altered(result.certificate, ("claim", "spec", 0, "when"), "x < 0"), IDLE)
    assert found.status == "rejected" and "does not surely break" in found.reason
