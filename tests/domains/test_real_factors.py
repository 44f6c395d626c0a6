"""Factors that are declared real, with a step or without."""

import json
from fractions import Fraction

import pytest
import torch

import stache_verify as sv
from stache_verify import Domain, Factor, InputError
from stache_verify.claims.property import load_properties
from stache_verify.kernel import Rejected, World
from stache_verify.kernel.properties import StatedProperty


def between(low, high):
    """Action 1 just where x is between the two."""
    module = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU(), torch.nn.Linear(2, 2))
    weights = {"0.weight": [[-1, 0], [1, 0]], "0.bias": [(low + high) / 2, -(low + high) / 2]}
    weights |= {"2.weight": [[1, 1], [0, 0]], "2.bias": [0, (high - low) / 2]}
    module.load_state_dict({name: torch.tensor(value, dtype=torch.float32) for name, value in weights.items()})
    return module


def domain(low=0, high=4, step=None):
    return Domain(
        [Factor.numerical("x", low, high, step, real=True), Factor.numerical("gear", 1, 3, real=False)], actions=2
    )


def never(**keys):
    return {"name": str(keys), "always": "action == 0", "over": "reals"} | keys


@pytest.mark.parametrize("step", [None, 1])
def test_a_real_factor_of_whole_numbers_has_the_numbers_between_them(step):
    spec = [never(), never(when="x <= 1.2"), never(when="x <= 1.2", tolerance={"x": 0.1})]
    result = sv.prove(module := between(1.25, 1.75), domain(step=step), spec)
    assert [found.status for found in result.properties] == ["violated", "proved", "violated"]
    assert 1.25 <= result.to_dict()["properties"][0]["witness"]["state"]["x"] <= 1.75
    assert sv.check(json.loads(json.dumps(result.certificate)), module).status == "accepted"


@pytest.mark.parametrize(
    ("low", "high"),
    [
        ("0." + "1234567891" * 40, "1.2" + "0" * 700 + "1"),
        (Fraction(5e-324), Fraction(1.2)),
        (Fraction(-1, 3), Fraction(8, 7)),
        ("1.1" + "7" * 300, "1.1" + "7" * 300),
        (-3e25, 1),
    ],
    ids=["long", "float64", "ratios", "point", "wide"],
)
def test_the_ends_may_be_long_numbers(low, high):
    module = between(1.25, 1.75)
    result = sv.prove(module, domain(low, high), [never(when="x <= -1e20" if high == 1 else None)])
    assert result.status == "proved"
    assert sv.check(json.loads(json.dumps(result.certificate)), module).proved


def test_the_margin_of_a_reading_needs_no_step():
    result = sv.explain(between(1.25, 1.75), domain(), "x=1.013,gear=2", tolerance="x=0.1")
    assert 2.36 < result.radius_at_least <= 2.37 <= result.radius_at_most + 1e-6 < 2.38


@pytest.mark.parametrize(
    "task",
    [
        lambda *given: sv.explain(*given, "1,1"),
        lambda *given: sv.attribute(*given, "1,1"),
        lambda *given: sv.tube(*given, "1,1"),
        sv.audit,
        lambda policy, stepless: sv.diff(policy, policy, stepless),
        lambda *given: sv.prove(*given, [never(over="valid")]),
        lambda _, stepless: Domain(stepless.space.factors, actions=2, dynamics=lambda s, a: s, initial="x == 0"),
    ],
)
def test_all_else_asks_for_a_step(task):
    with pytest.raises(InputError, match="needs a grid, and the factor 'x' has no `step`. Give it one"):
        task(between(1, 2), domain())


def test_a_claim_about_a_grid_is_rejected_once_the_step_is_taken_away():
    module, grid = between(1.25, 1.75), domain(step=4)
    results = sv.prove(module, grid, [never(over="valid")]), sv.explain(module, grid, "0,1")
    for result in results:
        assert sv.check(result, module).proved
        del result.certificate["domain"]["factors"][0]["step"]
        assert "no `step`" in sv.check(result.certificate, module).reason
    with pytest.raises(Rejected, match="x has no step"):
        StatedProperty(World(domain().describe(), 2, []), load_properties([never(over="valid")])[0].describe())


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ('type = "cyclic"\nlow = 0\nhigh = 3\nreal = true', "needs a numerical factor"),
        ('type = "numerical"\nvalues = [1, 2]\nreal = true', "needs a numerical factor"),
        ('type = "numerical"\nlow = 0\nhigh = 3\nreal = "yes"', "true or false"),
        ('type = "numerical"\nlow = 4\nhigh = 3\nreal = true', "Swap them"),
    ],
)
def test_refusals_in_a_file(tmp_path, keys, says):
    (tmp_path / "d.toml").write_text(f'[[factor]]\nname = "x"\n{keys}\n')
    with pytest.raises(InputError, match=says):
        sv.load_domain(tmp_path / "d.toml")
