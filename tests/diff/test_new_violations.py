"""A state that newly violates a property fails the gate and is shown, however the counts compare."""

import itertools
import json
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify import Domain, Factor, diff
from stache_verify.engines.goals import always
from stache_verify.runtime.errors import InternalError
from stache_verify.tasks.diff import properties
from tests.diff.support import World, actions, command, linear, network, tables, worlds, write_line
from tests.plants import support as plants

NEVER_ONE = {"name": "p", "always": "action != 1"}


def change(old, new, domain, prop, **more):
    result = diff(old, new, domain, spec=[prop], figures=False, **more)
    return result.outcome, result.properties[0]


def failing(world, policy, noise):
    act = actions(world, policy)
    return {s for s in world.states if any(act[t] == 1 and world.distance(s, t) <= noise for t in world.states)}


def require_as_enumerated(world, old, new, noise):
    outcome, found = change(old, new, world.domain, NEVER_ONE | {"noise": noise})
    newly = failing(world, new, noise) - failing(world, old, noise)
    assert outcome == ("failed" if newly else "passed")
    assert found.newly_violating in (len(newly), None)
    if newly:
        assert world.codes(found.witness.state) in newly
        assert actions(world, new)[world.codes(found.witness.seen or found.witness.state)] == 1
    return found


@settings(max_examples=25)
@given(worlds(widest=4), st.integers(0, 99), st.integers(0, 1))
def test_counted_violations_are_compared_as_sets(world, seed, noise):
    if world.states:
        assert require_as_enumerated(world, *tables(world, seed, 0.2), noise).newly_violating is not None


@pytest.mark.parametrize(("seed", "noise"), list(itertools.product((1, 4, 6), (0, 1))))
def test_so_are_violations_that_are_too_many_to_count(monkeypatch, seed, noise):
    monkeypatch.setattr(always, "COUNTED_STATES", 0)
    monkeypatch.setattr("stache_verify.engines.cover.method.QUERIED_CELL", 4)
    monkeypatch.setattr("stache_verify.engines.goals.true_states._ROUNDS", 0)  # so that the cover must decide
    world, old, new = World([14, 12], [], "x != y"), network(2, seed), network(2, seed, nudge=0.03)
    require_as_enumerated(world, old, new, noise)
    require_as_enumerated(world, new, old, noise)


SQUARE = Domain([Factor.numerical(name, 0, 1, 0.0001) for name in "xy"], actions=2)
CORNER = linear([1.0, 1.0], -1.5)


@pytest.mark.parametrize("over", ["valid", "reals"])
@pytest.mark.parametrize(
    "more", [{}, {"tolerance": {"x": 0.0003}}, {"always": "score(1) < score(0)"}], ids=["plain", "noise", "scores"]
)
def test_a_smaller_violation_passes_only_inside_the_old_one(over, more):
    prop, old = NEVER_ONE | {"over": over} | more, linear([1.0, 1.0], -1.9)
    assert change(old, linear([1.0, 1.0], -1.98), SQUARE, prop, when="x < 0.001")[0] == "passed"
    outcome, found = change(old, linear([-1.0, -1.0], 0.05), SQUARE, prop, when="x < 0.001")
    assert (outcome, found.trend) == ("failed", "worse") and sum(found.witness.state.values()) < 0.051


def test_a_boundary_that_moves_by_less_than_the_tolerance_is_caught():
    prop = NEVER_ONE | {"over": "reals", "tolerance": {"x": 0.1}}
    outcome, found = change(CORNER, linear([1.0, 1.0], -1.49), SQUARE, prop, when="x < 0.001")
    assert outcome == "failed" and 1.389 < sum(found.witness.state.values()) < 1.4


def test_a_boundary_that_both_share_over_the_reals_is_undecided():
    prop = NEVER_ONE | {"over": "reals"}
    outcome, found = change(CORNER, linear([2.0, 2.0], -3.0), SQUARE, prop, when="x < 0.001", time=2)
    assert outcome == "unknown" and "time limit" in found.reason


def test_the_kernel_rejects_a_cell_that_the_old_policy_does_not_break(monkeypatch):
    def forged(*arguments, find=properties.find_new_violation):
        tree = find(*arguments)
        return [next(entry for entry in tree if entry[0] == "broken before")]

    monkeypatch.setattr(properties, "find_new_violation", forged)
    with pytest.raises(InternalError, match="checker rejects"):
        change(CORNER, linear([1.0, 1.0], -1.8), SQUARE, NEVER_ONE | {"over": "reals"})


def test_the_old_policy_may_be_shown_to_fail_by_a_clause():
    """The controls are x + lift and -x + lift: one of them is positive in each state, but neither in all."""

    def lifted(lift):
        layer = torch.nn.Linear(1, 2)
        layer.load_state_dict({"weight": torch.tensor([[1.0], [-1.0]]), "bias": torch.full((2,), lift)})
        return layer

    domain = Domain([Factor.numerical("x", -1, 1, 0.001)], controls=["u", "v"])
    prop = {"name": "p", "always": "u <= 0 and v <= 0", "over": "reals"}
    assert change(lifted(0.01), lifted(0.02), domain, prop, over="reals")[1].newly_violating == 0


def fork():
    """From either start, 0 or 1, action a leads to the end 2 + a."""
    starts = [{"x": 0}, {"x": 1}]
    step = lambda _, action: ({"x": 2 + action}, 0.0, True)  # noqa: E731
    return Domain([Factor.numerical("x", 0, 4)], actions=3, dynamics=step, initial=starts)


@pytest.mark.parametrize(
    ("prop", "old", "new", "trace"),
    [
        ({"always": "x < 3", "over": "reachable"}, [1, 1], [1, 2], [1, 4]),
        ({"always": "x < 3", "over": "reachable"}, [1, 2], [0, 1], None),
        ({"eventually": "x == 2"}, [1, 0], [0, 1], [1, 3]),
        ({"eventually": "x == 2"}, [1, 0], [1, 1], [1, 3]),
        ({"eventually": "x == 2"}, [1, 1], [0, 2], None),
    ],
)
def test_in_closed_loop_the_trace_is_one_that_newly_fails(prop, old, new, trace):
    outcome, found = change(np.array([*old, 0, 0, 0]), np.array([*new, 0, 0, 0]), fork(), {"name": "p", **prop})
    assert (outcome, found.trend) == (("failed", "worse") if trace else ("passed", "better"))
    assert trace == (found.witness and [step.state["x"] for step in found.witness.trace])


@pytest.mark.parametrize(("new", "outcome"), [([1, 1], "failed"), ([2, 0], "passed")])
def test_a_probability_that_was_too_low_may_not_fall(new, outcome):
    prop = {"name": "p", "eventually": "x == 2", "at_least": 0.9}
    assert change(np.array([0, 1, 0, 0, 0]), np.array([*new, 0, 0, 0]), fork(), prop)[0] == outcome


@pytest.mark.parametrize(
    ("old", "new", "trend"),
    [(1e-9, 0.0, "worse"), (0.5, 0.5 - 1e-8, "unknown"), (0.5, None, "unknown"), (0.5, 0.6, "better")],
)
def test_no_fall_of_a_probability_passes_as_rounding(old, new, trend):
    assert properties._by_probability(old, new).trend == trend


def test_a_plant_fails_from_a_start_that_was_safe():
    prop, old = plants.always("abs(x) <= 0.12", within=1), plants.linear([0.0], bias=[0.05])
    outcome, found = change(old, plants.linear([0.0], bias=[-0.03]), plants.line(), prop, action_tolerance=1)
    assert outcome == "failed" and found.witness.trace[0].state["x"] < -0.09
    assert change(old, plants.linear([0.0], bias=[0.03]), plants.line(), prop, action_tolerance=1)[0] == "unknown"


def test_every_output_shows_the_new_state(tmp_path, monkeypatch, capfd):
    write_line(tmp_path)
    monkeypatch.chdir(tmp_path)
    np.save("old.npy", np.isin(np.arange(10), [0, 1, 2]).astype(int))
    np.save("new.npy", np.isin(np.arange(10), [0, 3]).astype(int))
    line = ["diff", "old.npy", "new.npy", "--domain", "line.toml", "--spec", "rule.toml"]
    status, printed = command(capfd, *line, "--junit", "j.xml", "--report", "r.html")
    assert status == 1 and "Witness: x=3: high" in printed
    assert ElementTree.parse("j.xml").find(".//failure").text == "Witness: x=3: high"
    page = (tmp_path / "r.html").read_text()
    assert "newly fails in 1 state" in page and "<td>3</td><td><b>high</b></td>" in page
    found = json.loads(json.dumps(command(capfd, *line, "--json")[1]))["properties"][0]
    assert (found["trend"], found["newly_violating"], found["witness"]["state"]) == ("worse", 1, {"x": 3})
