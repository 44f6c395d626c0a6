import json
import xml.etree.ElementTree as ET
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify import InputError, check, diff, prove
from stache_verify.claims.property import load_properties
from stache_verify.engines.closed_loop.plant import falsifier, verdicts
from stache_verify.engines.closed_loop.plant.question import RunJudge
from stache_verify.engines.closed_loop.plant.runs import Runs
from stache_verify.runtime.workers.job import pack, release, work
from stache_verify.tasks.common.inputs import prepare
from tests.plants.support import always, eventually, line, linear, windy

HALVING, IDLE = linear([-0.5]), linear([0.0])
SAFE, UNSAFE = always("abs(x) <= 0.24"), always("abs(x) <= 0.18")


@pytest.fixture(autouse=True)
def little_effort(monkeypatch):
    for name in ("BEFORE_PROOF", "AFTER_PROOF"):
        monkeypatch.setattr(falsifier, name, falsifier.SimulationEffort(runs=64, brief=20, long=40, generations=1))


@pytest.fixture
def mixed():
    return prove(HALVING, windy(), [SAFE, UNSAFE, always("abs(x) <= 0.18", within=1) | {"name": "at first"}])


def test_each_property_gets_its_verdict_and_the_certificate_holds_them_all(mixed):
    import jsonschema

    found = json.loads(json.dumps(mixed.to_dict()))["properties"]
    assert [(p["status"], p["steps"]) for p in found] == [("proved", None), ("violated", None), ("proved", 1)]
    assert found[0]["method"] == "invariant" and "for all time" in found[0]["scope"]
    assert not any("grid" in text for text in mixed.assumptions)
    schema = json.loads((Path(__file__).parents[2] / "certificates/schema.json").read_text())
    jsonschema.validate(json.loads(json.dumps(mixed.certificate)), schema)
    checked = check(mixed, HALVING)
    assert checked.status == "accepted" and checked.assumptions == mixed.assumptions


def test_the_report_draws_the_proved_set_the_limits_and_the_witness(mixed, tmp_path):
    mixed.save_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()

    def parts(figure):
        drawn = page.split(f'data-figure="{figure}"')[1]
        svg = ET.fromstring(drawn[drawn.index("<svg") : drawn.index("</svg>") + 6])
        return {group.get("data-name") for group in svg.iter("g")} - {None}

    assert parts("time-1") == {"proved set", "sample runs", "limits"}
    assert parts("time-2") == {"witness", "sample runs", "limits"}
    assert "wind=" in page


def test_a_bound_on_arrival_is_stated_and_cannot_be_lowered():
    result = prove(IDLE, line(next={"x": "x + 0.1"}), [eventually("x >= 0.55")])
    assert (result.properties[0].steps, result.properties[0].sampled_steps) == (7, 7)
    result.certificate["claim"]["properties"][0]["steps"] = 6
    assert check(result, IDLE).status == "rejected"


def test_a_retrained_policy_is_proved_afresh_and_gated(mixed):
    weaker = linear([-0.25])
    assert check(mixed, linear([-0.6]), retrained=True).status == "accepted"
    broken = check(mixed, weaker, retrained=True)
    assert broken.status == "rejected" and abs(broken.witness["trace"][-1]["state"]["x"]) > 0.24
    compared = diff(HALVING, weaker, windy(), spec=[SAFE, UNSAFE], action_tolerance=1)
    assert [change.trend for change in compared.properties] == ["broke", "unknown"]  # violations are not counted


def test_a_black_box_can_be_refuted_but_not_proved():
    result = prove(lambda seen: -0.5 * seen, windy(), [SAFE, UNSAFE])
    assert [verdict.status for verdict in result.properties] == ["unknown", "violated"]
    assert "bounds" in result.properties[0].reason and "simulated runs" in result.properties[0].scope
    assert check(result, lambda seen: -0.5 * seen, retrained=True).status == "unknown"


def test_a_spent_budget_gives_unknown_with_a_truthful_certificate():
    result = prove(HALVING, windy(), [SAFE], time=1e-9)
    assert result.status == "unknown" and "time limit" in result.properties[0].reason
    assert check(result, HALVING).status == "accepted"
    limited = prove(HALVING, windy(), [SAFE], max_queries=100)
    assert limited.status == "proved" and limited.queries <= 100


def test_ctrl_c_keeps_what_is_found(monkeypatch):
    def interrupted(self, plans, manner, outcomes=Runs.outcomes):
        if self.question.prop.name == SAFE["name"]:
            raise KeyboardInterrupt
        return outcomes(self, plans, manner)

    monkeypatch.setattr(Runs, "outcomes", interrupted)
    first, second = prove(HALVING, windy(), [UNSAFE, SAFE]).properties
    assert (first.status, second.status, second.reason) == ("violated", "unknown", "interrupted")


def test_a_checkpoint_spares_the_runs_and_the_proof(tmp_path, monkeypatch):
    stages = []
    first = prove(HALVING, windy(), [SAFE, UNSAFE], checkpoint=tmp_path / "work", progress=stages.append)
    assert any("simulating" in stage for stage in stages)
    monkeypatch.setattr(verdicts, "find_proof", None)
    again = prove(HALVING, windy(), [SAFE, UNSAFE], checkpoint=tmp_path / "work")
    assert again.certificate == first.certificate and again.queries == 0 < first.queries
    assert np.array_equal(again.properties[0].scene.tube, first.properties[0].scene.tube)


@pytest.mark.parametrize(
    ("prop", "message"),
    [
        (always("x < 1", noise=1), "Use `tolerance`"),
        (eventually("x < 1", at_least=0.5), "Remove `at_least`"),
        (always("wind < 1"), "the disturbance 'wind'"),
        (always("x < 1", tolerance={"y": 1}), "no factor 'y'"),
        (always("x < 1", within=3, over="valid"), 'add over = "reachable"'),
    ],
)
def test_a_property_without_meaning_on_a_plant_is_refused(prop, message):
    with pytest.raises(InputError, match=message):
        prove(HALVING, windy(), [prop])


def test_a_table_or_a_finite_horizon_without_a_plant_is_refused():
    with pytest.raises(InputError, match="between the grid points"):
        prove(np.zeros((21, 2)), line({"actions": 2}, next={"x": "x"}), [SAFE])
    with pytest.raises(InputError, match=r"only on a domain with a \[plant\]"):
        prove(np.zeros((16, 4)), "FrozenLake-v1", [always("row < 9", within=3)])


@settings(max_examples=12)
@given(st.integers(2, 15), st.integers(0, 3), st.integers(0, 3), st.integers(0, 4))
def test_the_search_meets_the_worst_case_of_a_linear_loop_and_never_passes_it(tenths, wind, error, steps):
    gain, worst = tenths / 10, 0.1
    reached = [worst := abs(1 - gain) * worst + wind / 10 + gain * error / 10 for _ in range(steps)]
    domain = line(disturbance={"wind": [-wind / 10, wind / 10]}, next={"x": "x + u + wind"})
    subject = prepare([linear([-gain])], domain, {})

    def broken(share):
        limit = share * max([0.1, *reached])
        (prop,) = load_properties([always(f"abs(x) <= {limit}", within=steps, tolerance={"x": error / 10})])
        search = falsifier.Falsifier(subject, RunJudge(domain.plant, prop))
        return search.search(falsifier.SimulationEffort(runs=512, brief=20, long=40, generations=2)) is not None

    assert broken(0.99) and not broken(1.0001)


def test_workers_get_all_that_they_need_and_find_the_same():
    class Posted:
        """A team whose work goes through the pickle that Ray would carry."""

        size = 2

        def wanted(self):
            return True

        def map(self, job, items, here):
            return [(item, work(release(), *pack(job), item)) for item in reversed(items)]

    def searched(team):
        subject = prepare([HALVING], windy(), {})
        subject.oracle.parallel = team and SimpleNamespace(team=team)
        search = falsifier.Falsifier(subject, RunJudge(subject.domain.plant, *load_properties([SAFE])))
        assert search.search(falsifier.BEFORE_PROOF) is None
        return subject.oracle.queries, search.examples(1, 5)[-1].states.tolist()

    assert searched(Posted()) == searched(None)
