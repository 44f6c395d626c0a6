"""Property files: what is read, and what is refused."""

import json
from fractions import Fraction

import pytest

from stache_verify.claims.property import load_properties, property_from_description
from stache_verify.domains.domain import Domain
from stache_verify.runtime.errors import InputError
from stache_verify.space.factor import Factor
from stache_verify.tasks.prove import prove
from tests.prove.systems import first, ruin

TEXT = """
[[property]]
name = "sûr"
eventually = '''x == 3
    or x == 4'''
within = 1e2
at_least = 0.1
tolerance = { x = 0.3 }

[[property]]
name = "safe"
always = "x > 0"
over = "Reachable"
noise = 1
freeze = "y, x"
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_is_read_exactly_however_it_was_saved(tmp_path, encoding):
    (path := tmp_path / "spec.toml").write_bytes(TEXT.replace("\n", "\r\n").encode(encoding))
    live, safe = load_properties(path)
    assert (live.name, live.over, live.within, live.at_least) == ("sûr", "reachable", 100, Fraction(1, 10))
    assert live.tolerance == {"x": Fraction(3, 10)} and (safe.over, safe.freeze) == ("reachable", ("x", "y"))
    for prop in (live, safe):
        assert property_from_description(json.loads(json.dumps(prop.describe()))) == prop


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"allways": "x"}, "Did you mean 'always'"),
        ({}, "neither"),
        ({"always": "x", "eventually": "x"}, "both"),
        ({"always": True}, "in quotes"),
        ({"always": "x", "name": " "}, "no name"),
        ({"always": "x", "within": 3}, "counts the steps of a run"),
        ({"always": "x", "at_least": 0}, "belongs to `eventually`"),
        ({"always": "x", "over": "reachble"}, "Did you mean 'reachable'"),
        ({"always": "x", "noise": 0.1}, "use `tolerance`"),
        ({"always": "x", "noise": 1, "tolerance": {"x": 1}}, "Keep one"),
        ({"always": "x", "noise": 1, "over": "reals"}, "Use `tolerance`"),
        ({"always": "x", "freeze": ["x"]}, "Add `noise`"),
        ({"always": "x", "tolerance": 0.1}, "not a table"),
        ({"always": "x", "tolerance": {"x": -1}}, "negative"),
        ({"eventually": "x", "when": "x"}, "`when` belongs"),
        ({"eventually": "x", "over": "valid"}, "Remove `over`"),
        ({"eventually": "x", "within": -1}, "whole number"),
        ({"eventually": "x", "within": True}, "not a finite number"),
        ({"eventually": "x", "at_least": 95}, "from 0 to 1"),
        ({"eventually": "x", "at_least": float("nan")}, "not a finite number"),
    ],
)
def test_a_meaningless_property_is_refused(entry, message):
    with pytest.raises(InputError, match=message):
        load_properties([{"name": "p"} | entry])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no properties"),
        ("[[properties]]\nname = 'p'", "Start each property with"),
        ("noise = 1\n[[property]]\nname = 'p'\nalways = 'x'", "outside any property"),
        ("[[factor]]\nname = 'x'", "--domain"),
        ("[[property]]\nname = 'p'\nalways = 'x'\n" * 2, "2 properties are named 'p'"),
    ],
)
def test_a_meaningless_file_is_refused(tmp_path, text, message):
    (path := tmp_path / "spec.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_properties(path)


@pytest.mark.parametrize(
    "fault", [{"eventually": "z > 1"}, {"noise": 1, "freeze": ["z"]}, {"tolerance": {"x": 1, "X": 2}}], ids=str
)
def test_a_property_that_does_not_fit_is_refused_before_any_work(fault):
    asked = []
    spec = [{"name": "fine", "eventually": "x == 0"}, {"name": "odd", "eventually": "x == 0"} | fault]
    with pytest.raises(InputError, match="property 'odd'"):
        prove(lambda observation: asked.append(observation) or 0, ruin(4, 2), spec)
    assert not asked


def test_a_property_that_needs_dynamics_is_refused_without_them():
    with pytest.raises(InputError, match="'p' needs dynamics.*Pass `dynamics=`"):
        prove(first, Domain([Factor.numerical("x", 0, 3)], actions=2), {"name": "p", "eventually": "x == 3"})
