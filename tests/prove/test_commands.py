"""`prove` and `tube` as users run them: the terminal, JSON and JUnit."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest

from stache_verify.cli.main import run
from stache_verify.runtime.errors import InputError
from stache_verify.tasks.explain import task as explain_task
from stache_verify.tasks.prove import prove
from stache_verify.tasks.tube import tube
from tests.prove.systems import first, line, ruin

SPEC = r"""
[[property]]
name = "[bold]dry <b>&\"\u001b\u0000"
always = "not hole"
over = "reachable"

[[property]]
name = "dry under noise"
always = "not hole"
over = "reachable"
noise = 1

[[property]]
name = "arrives"
eventually = "goal"
at_least = 1
"""
ROUTE = [1, 2, 1, 0, 1, 0, 1, 0, 2, 1, 1, 0, 0, 2, 2, 0]


@pytest.fixture
def lake(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("route.npy", ROUTE)
    (tmp_path / "spec.toml").write_text(SPEC)
    return ["route.npy", "--domain", "FrozenLake-v1", "--env-arg", "is_slippery=false"]


def test_prove_writes_json_junit_and_a_certificate(lake, capsys):
    assert run(["prove", *lake, "--spec", "spec.toml", "--json", "-o", "c.json", "--junit", "j.xml"]) == 1
    dry, noisy, arrives = json.loads(capsys.readouterr().out)["properties"]
    assert (dry["status"], noisy["status"], arrives["probability"]) == ("proved", "violated", 1)
    assert [step["seen"] for step in noisy["witness"]["trace"]] == [None, {"row": 2, "col": 0}, None]
    suite = ElementTree.parse("j.xml").getroot()[0]
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("3", "1", "0")
    assert suite[0].get("name") == '[bold]dry <b>&"\\x1b\\x00' and "seen as" in suite[1].find("failure").text
    assert run(["check", "c.json", "--policy", "route.npy", "--spec", "spec.toml"]) == 0


def test_the_terminal_shows_the_trace_and_keeps_names_as_text(lake, capsys):
    assert run(["prove", *lake, "--spec", "spec.toml"]) == 1
    shown = capsys.readouterr().out
    assert "[bold]dry <b>" in shown and "\x00" not in shown and "\x1b" not in shown
    assert "seen as" in shown and "The episode ends here." in shown and "transition table" in shown


def test_unknown_is_exit_3_and_a_junit_error(lake):
    assert run(["prove", *lake, "--spec", "spec.toml", "--max-queries", "1", "--junit", "j.xml"]) == 3
    assert len(ElementTree.parse("j.xml").findall(".//error")) == 3


def test_the_property_file_is_never_overwritten(lake):
    assert run(["prove", *lake, "--spec", "spec.toml", "-o", "spec.toml"]) == 2


def test_tube_on_the_command_line(lake, capsys):
    assert run(["tube", *lake, "--state", "0,0", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [step["action"] for step in result["steps"]] == ["down", "down", "right", "down", "right", "right"]
    assert [step["region_size"] for step in result["steps"]] == [2, 2, 1, 4, 2, 2]
    assert (result["radius"], result["weakest"], result["ending"], result["seed"]) == (1, 2, "terminated", None)
    assert run(["tube", *lake, "--state", "0,0", "--steps", "3"]) == 0
    assert "weakest" in capsys.readouterr().out


def test_a_tube_gives_each_radius_and_stops_before_a_repeat():
    ring = line(9, lambda x, _: [(1, (x + 1) % 6, False)], 0, ("low", "high"))
    result = tube(lambda seen: int(seen[0] > 7), ring, [2])
    assert [step.radius for step in result.steps] == [6, 5, 4, 3, 8, 7]
    assert (result.radius, result.weakest, result.ending) == (3, 3, "repeat")
    assert tube(first, ring, [2], steps=2).to_dict()["radius"] is None


def test_steps_in_one_region_map_it_once_and_each_get_what_explain_gives(monkeypatch):
    def policy(seen):
        return int(seen[0] > 2)

    def counting(*arguments, original=explain_task.map_region):
        mapped.append(arguments[0].seed.tolist())
        return original(*arguments)

    ring, mapped = line(9, lambda x, _: [(1, (x + 1) % 6, False)], 0, ("low", "high")), []
    monkeypatch.setattr(explain_task, "map_region", counting)
    steps = tube(policy, ring, [2]).steps
    assert mapped == [[2], [3]] and len(steps) == 6
    for step in steps:
        alone = explain_task.explain(policy, ring, step.state, attribution=False)
        assert (step.certificate, step.cross_check) == (alone.certificate, alone.cross_check)


def test_a_seed_picks_the_trajectory():
    def visited(seed):
        return tuple(step.state["x"] for step in tube(first, ruin(8, 4), [4], seed=seed, region=False).steps)

    assert visited(1) == visited(1) and len({visited(seed) for seed in range(4)}) > 1


def test_a_tube_cut_short_has_no_radius():
    result = tube(
        lambda seen: int(seen[0] < 1),
        line(99, lambda x, _: [(1, x + 9, x > 80)], 0, ("a", "b")),
        [0],
        max_queries=30,
        region=False,
    )
    assert (result.status, result.radius, result.ending) == ("unknown", None, "budget") and result.steps[0].radius == 1


@pytest.mark.parametrize("bad", [{"steps": 0}, {"steps": 1.5}, {"seed": -1}], ids=str)
def test_bad_tube_flags_are_refused(bad):
    with pytest.raises(InputError, match="whole number"):
        tube(first, ruin(8, 4), [4], **bad)


def test_a_proof_has_no_truth_value():
    with pytest.raises(TypeError):
        bool(prove(first, ruin(2, 1), {"name": "p", "eventually": "x == 2"}).status)
