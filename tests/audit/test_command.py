import csv
import json
from xml.etree import ElementTree

import numpy as np
import pytest

from stache_verify import Domain, Factor, audit
from stache_verify.cli.main import run

COMMAND = ["audit", "q.npy", "--domain", "line.toml"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("q.npy", np.array([[3, 0], [2, 0], [1, 0], [0, 5.0]]))
    factor = '[[factor]]\nname = "x"\ntype = "numerical"\nlow = -3\nhigh = 0\n'
    (tmp_path / "line.toml").write_text(f'actions = ["stay", "go"]\n{factor}')
    (tmp_path / "log.csv").write_text("time,X,action\n1,-3,stay\n2,-1,go\n3,-1,stay\n")


def read(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_json_and_csv(capsys):
    assert run([*COMMAND, "--json", "--csv", "out.csv"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["states"], result["regions"], result["radius_histogram"]) == (4, 2, {"1": 2, "2": 1, "3": 1})
    assert result["brittle"][0]["state"] == {"x": 0}
    assert read("out.csv")[:3] == [
        ["x", "action", "radius", "region", "visits", "flips_to", "cost", "risk"],
        ["0", "go", "1", "2", "1", "stay", "5", "5"],
        ["-1", "stay", "1", "1", "1", "go", "1", "1"],
    ]


def test_a_mismatch_is_exit_1_and_a_junit_failure(capsys):
    assert run([*COMMAND, "--states", "log.csv", "--junit", "out.xml"]) == 1
    assert "Line 3: x=-1: logged go, but the policy takes stay" in capsys.readouterr().out
    assert [failure.text[:6] for failure in ElementTree.parse("out.xml").iter("failure")] == ["Line 3"]


def test_a_spent_budget_is_exit_3_and_a_junit_error(capsys):
    assert run([*COMMAND, "--max-queries", "2", "--junit", "out.xml", "--csv", "out.csv"]) == 3
    assert "4 states without a radius" in capsys.readouterr().out
    assert len(list(ElementTree.parse("out.xml").iter("error"))) == 1
    assert [row[2] for row in read("out.csv")[1:]] == ["unknown"] * 4


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--states", "log.csv", "--csv", "log.csv"], "already an input"),
        (["--states", "missing.csv"], "missing.csv"),
        (["--over", "valid", "--episodes", "3"], "--over rollouts"),
    ],
)
def test_bad_input_is_exit_2(flags, message, capsys):
    assert run([*COMMAND, *flags]) == 2
    assert message in capsys.readouterr().err


def test_no_text_becomes_a_formula():
    labels = ["=1+1", " @SUM(A1)", "a;-2+3", "x\r=1", 'say "hi", ok']
    domain = Domain([Factor.categorical("+name", labels), Factor.numerical("radius", -1, -1)], actions=["-a", "b"])
    result = audit(np.zeros(5, int), domain)
    result.save_csv("out.csv")
    header, *rows = read("out.csv")
    assert header[:4] == ["'+name", "radius", "action", "audit_radius"]
    assert [row[0] for row in rows] == ["'=1+1", "' @SUM(A1)", "a;'-2+3", "x\\r=1", 'say "hi", ok']
    assert rows[0][1:4] == ["-1", "'-a", "none"]
    assert result.to_dict()["radius_histogram"] == {"null": 5}


def test_a_table_leaves_out_a_flood_of_unasked_states(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("stache_verify.report.exports.audit_columns._MOST_UNASKED", 10)
    line = Domain([Factor.numerical("x", 0, 99)], actions=2)
    audit(lambda x: int(x[0] > 20), line, max_queries=40, figures=False).save_csv(path := tmp_path / "states.csv")
    assert len(path.read_text().splitlines()) == 1 + 40 and "leaves out 60 states" in caplog.text
