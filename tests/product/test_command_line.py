import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import stache_verify
from stache_verify.cli.main import run

DOMAIN = """
actions = ["stay", "[red]go"]
[[factor]]
name = "x"
type = "numerical"
low = 0
high = 2
step = 0.25
"""
EXPLAIN = ["explain", "p.py:policy", "--domain", "d.toml", "--state", "0.5"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("d.toml").write_text(DOMAIN)
    Path("p.py").write_text(
        "print('loading')\n\n\ndef policy(seen):\n    print('asked')\n    return int(seen[0] > 1)\n"
    )


def test_a_counterfactual_reads_as_what_changed(capfd):
    assert run(EXPLAIN) == 0
    printed = capfd.readouterr().out
    assert (
        "x 0.5 → 1.25 (+0.75): [red]go" in printed
        and "x 0.0..1.0 (5)" in printed
        and "not the points between" in printed
    )


def test_json_is_alone_on_stdout(capfd):
    assert run([*EXPLAIN, "--json", "-o", "c.json"]) == 0
    assert json.loads(capfd.readouterr().out)["radius"] == 3
    assert run(["check", "c.json", "--policy", "p.py:policy", "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["claim"]["radius"] == 3


@pytest.mark.parametrize("arguments", [EXPLAIN, ["init", "p:MountainCar-v0"]])
def test_a_file_that_the_users_code_leaves_open_is_flushed_at_exit(arguments):
    Path("p.py").write_text("log = open('log.txt', 'w')\nlog.write('kept')\ndef policy(seen):\n    return 0\n")
    command = [sys.executable, "-c", "from stache_verify.cli.main import main; main()", *arguments]
    subprocess.run(command, check=True, capture_output=True)
    assert Path("log.txt").read_text() == "kept"


def test_a_reader_that_leaves_costs_neither_the_files_nor_the_exit_status():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-c", "from stache_verify.cli.main import main; main()", *EXPLAIN, "-o", "c.json"]
    with open(writer, "wb") as pipe:
        assert subprocess.run(command, stdout=pipe, stderr=pipe).returncode == 0
    assert json.loads(Path("c.json").read_text())["claim"]["radius"] == 3


@pytest.mark.parametrize(
    ("flags", "status"), [(["--max-queries", "2"], 3), (["--time", "1e-9"], 3), (["--target", "1"], 0)]
)
def test_exit_status(flags, status):
    assert run([*EXPLAIN, *flags]) == status


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (["-o", "d.toml"], "already an input"),
        (["-o", "p.py"], "already an input"),
        (["-o", "a", "--report", "a"], "already an input or output"),
        (["-o", "missing/c.json"], "does not exist"),
        (["--engine", "dfs"], "smt"),
        (["--freeze", "z"], "no factor"),
        (["--target", "fly"], "stay"),
        (["--target", "stay"], "already takes"),
        (["--time", "-1"], "positive"),
        (["--max-queries", "0"], "from 1"),
    ],
)
def test_bad_input_gets_one_message_and_loses_nothing(flags, says, capfd):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert run([*EXPLAIN, *flags]) == 2
    printed = capfd.readouterr()
    assert printed.out == "" and printed.err.count("Error:") == 1 and says in printed.err
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


def test_every_public_name_is_there_and_documented():
    assert all(getattr(stache_verify, name).__doc__ for name in stache_verify.__all__)


def test_a_domain_pasted_from_a_web_page_gives_the_same_result():
    clean = stache_verify.explain("p.py:policy", "d.toml", "0.5").certificate
    Path("d.toml").write_text("```toml" + DOMAIN.replace(" = ", "\u00a0= ") + "```\n", encoding="utf-8")
    assert stache_verify.explain("p.py:policy", "d.toml", "0.5").certificate == clean


def test_check_takes_a_domains_flags_without_the_domain():
    lake = ["p.py:policy", "--encoding", "vector", "--env-arg", "map_name=8x8"]
    assert run(["explain", *lake, "--domain", "FrozenLake-v1", "--state", "0,0", "-o", "c.json"]) == 0
    assert run(["check", "c.json", "--policy", *lake]) == 0
    assert run(["check", "c.json", "--policy", "p.py:policy", "--env-arg", "map_name=4x4"]) == 1
    assert run(["check", "c.json", "--policy", "p.py:policy", "--encoding", "one_hot"]) == 1


def test_a_retired_id_names_the_environment_too():
    ids = [{"env": env, "over": "rollouts", "episodes": 1} for env in ("taxi-v3", "Taxi-v4")]
    old, new = (stache_verify.audit(lambda _: 0, "Taxi-v3", **keywords).to_dict() for keywords in ids)
    assert old == new and old["states"] >= 1
