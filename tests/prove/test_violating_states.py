"""`prove --violations`: the states that violate a property, with what the policy saw and what it may do."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch

from stache_verify import Domain, Factor, InputError, audit, prove
from stache_verify.tasks import violating_states
from tests.diff.support import command, corridor, linear, walker, write_line
from tests.plants import support as plants

SQUARE = Domain([Factor.numerical(name, 0, 1, 0.0001) for name in "xy"], actions=["stay", "go"])
STAYS = {"name": "stays", "always": "action == 'stay'"}


def listed(policy, domain, prop):
    return prove(policy, domain, [prop], violations=True).violating_states


def test_each_format_holds_every_violating_state(tmp_path, monkeypatch, capfd):
    write_line(tmp_path, eager=2, calm=4)
    monkeypatch.chdir(tmp_path)
    Path("p.py").write_text("policy = lambda seen: int(seen[0] >= 2)\n")
    line = ["--domain", "line.toml", "--spec", "rule.toml", "--violations"]
    for name in ("v.json", "v.jsonl", "v.csv"):
        assert command(capfd, "prove", "p.py:policy", *line, name)[0] == 1
    common = {"property": "calm", "seen": None, "action": "high", "allowed": ["low"], "allowed_indices": [0]}
    wanted = [{"state": {"x": x}, "observation": [x], **common} for x in (2, 3)]
    assert json.loads(Path("v.json").read_text()) == wanted
    assert list(map(json.loads, Path("v.jsonl").read_text().splitlines())) == wanted
    rows = csv.DictReader(Path("v.csv").read_text().splitlines())
    assert [(row["x"], json.loads(row["allowed"])) for row in rows] == [("2", ["low"]), ("3", ["low"])]
    assert audit("eager.npy", "line.toml", states="v.csv").status == "proved"  # the CSV file is a log too
    assert command(capfd, "prove", "calm.npy", *line, "v.json")[0] == 0
    assert json.loads(Path("v.json").read_text()) == []
    assert command(capfd, "prove", "calm.npy", *line, "rule.toml")[0] == 2
    prove("p.py:policy", "line.toml", "rule.toml", violations="w.json")
    assert json.loads(Path("w.json").read_text()) == wanted
    with pytest.raises(InputError, match="violations=True"):
        prove("calm.npy", "line.toml", "rule.toml").save_violations("w.json")


def test_under_noise_the_observation_is_the_misreading():
    line = Domain([Factor.numerical("x", 0, 9)], actions=["stay", "go"])
    (row,) = listed(linear([1.0], -4.5), line, STAYS | {"when": "x < 4", "noise": 2})
    assert (row.state, row.seen, row.observation, row.action) == ({"x": 3}, {"x": 5}, [5], "go")


@pytest.mark.parametrize("more", [{"when": "x < 0.01 and y < 0.01"}, {}, {"over": "reals"}], ids=str)
def test_too_many_give_a_spread_sample(monkeypatch, more):
    monkeypatch.setattr(violating_states, "_LISTED", 200)
    monkeypatch.setattr(violating_states, "_DRAWN", 200)
    policy = linear([1.0, -1.0], 0.0)
    rows = listed(policy, SQUARE, STAYS | more)
    seen = np.array([row.observation for row in rows])
    assert 190 <= len(rows) <= 200 and policy(torch.tensor(seen).float()).argmax(dim=1).all()
    assert {row.allowed for row in rows} == {("stay",)}
    assert (np.ptp(seen, axis=0) > 0.7 * (0.01 if "when" in more else 1)).all()


def test_in_closed_loop_only_what_is_reached_is_listed():
    rule = {"name": "p", "always": "action != 'stroll'", "over": "reachable"}
    (row,) = listed(walker(x2=1, y1=1), corridor(), rule)
    assert (row.state, row.allowed) == ({"x": 2, "lane": 0}, ("walk", "wait"))
    (row,) = listed(walker(x2=2), corridor(), {"name": "p", "eventually": "x == 4"})
    assert (row.state, row.allowed) == ({"x": 0, "lane": 0}, None)


def test_a_plant_gives_the_states_in_which_several_runs_fail():
    rows = listed(plants.linear([0.0], bias=[0.05]), plants.line(), plants.always("x <= 0.12", within=1))
    assert len(rows) > 5 and all(0.12 < row.state["x"] < 0.151 for row in rows)
