import builtins
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import stache_verify
from stache_verify.checker import core
from stache_verify.cli.main import run
from stache_verify.runtime import budget, signals

pytestmark = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs Linux")

EXPLAIN = ["explain", "p.py:policy", "--domain", "d.toml", "--state", "5"]


@pytest.fixture(autouse=True)
def usual_ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
    yield
    signal.signal(signal.SIGINT, before)


def claim():
    return json.loads(Path("c.json").read_text())["claim"]


def signalling_in_the_check(monkeypatch, times=1):
    def world(subject, own_world=core.own_world):
        for _ in range(times):
            signal.raise_signal(signal.SIGINT)
        return own_world(subject)

    monkeypatch.setattr(core, "own_world", world)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
@pytest.mark.parametrize("then", ["pass", "time.sleep(999)"])
def test_a_signal_keeps_the_partial_result(prove_with, monkeypatch, capfd, name, then):
    monkeypatch.setattr(signals, "_NOTICE_SECONDS", 0.01 if "sleep" in then else 999)
    monkeypatch.setattr(signals, "_ECHO_SECONDS", 0)
    once = "o[0] == 100 and not hasattr(policy, 'sent')"
    command = prove_with(f"if {once}: policy.sent = 1; signal.raise_signal(signal.{name}); {then}\n    return 0")
    assert run([*command, "-o", "c.json", "--junit", "j.xml"]) == 3
    assert claim()["status"] == "unknown" and "interrupted" in Path("j.xml").read_text()
    assert run(prove_with()) == 0  # the request does not outlive its run


def test_ctrl_c_in_the_check_loses_nothing(prove_with, monkeypatch):
    command = prove_with("return int(o[0] > 9)")
    signalling_in_the_check(monkeypatch)
    assert run([*EXPLAIN, "-o", "c.json"]) == 0 and claim()["radius"] == 5
    assert run([*command, "-o", "c.json"]) == 1 and claim()["status"] == "violated"
    assert stache_verify.explain("p.py:policy", "d.toml", "5").radius == 5


def test_a_second_ctrl_c_gives_the_check_up(prove_with, monkeypatch):
    prove_with()
    monkeypatch.setattr(signals, "_ECHO_SECONDS", 0)
    signalling_in_the_check(monkeypatch, times=2)
    assert run([*EXPLAIN, "-o", "c.json"]) == 3 and not Path("c.json").exists()


def test_ctrl_c_at_start_up_is_one_line(monkeypatch, capfd):
    def importing(name, *rest, load=builtins.__import__, **keywords):
        if name == "stache_verify.cli.app":
            signal.raise_signal(signal.SIGINT)
        return load(name, *rest, **keywords)

    monkeypatch.setattr(builtins, "__import__", importing)
    assert run(["--version"]) == 3
    assert capfd.readouterr().err == "Stopped before an answer was confirmed: interrupted.\n"


@pytest.mark.parametrize("streams", [">/dev/full 2>/dev/full", ">&- 2>&- <&-"])
def test_a_failed_stream_changes_no_verdict(prove_with, streams):
    program = [sys.executable, "-c", "from stache_verify.cli.main import main; main()"]
    command = ["sh", "-c", f'"$@" {streams}', "sh", *program, *prove_with("print(1); return 0"), "-o", "c.json"]
    assert subprocess.run(command).returncode == 0 and claim()["status"] == "proved"


def test_a_file_that_cannot_be_written_costs_no_other(prove_with, capfd):
    assert run([*prove_with(), "-o", "/dev/full", "--junit", "j.xml"]) == 2
    assert run(["audit", "p.py:policy", "--domain", "d.toml", "--csv", "/dev/full", "--junit", "k.xml"]) == 2
    assert Path("j.xml").exists() and Path("k.xml").exists()
    assert capfd.readouterr().err.count("Cannot write /dev/full: no space") == 2


@pytest.mark.parametrize("hangs", ["o[0] > 7", "True"])
def test_the_time_limit_ends_a_policy_that_hangs(prove_with, monkeypatch, hangs):
    monkeypatch.setattr(budget, "_GRACE_SECONDS", 0.05)
    command = prove_with(f"time.sleep(999 * ({hangs})); return 0")
    assert run([*command, "--time", "0.1"]) == 3
    assert run([*EXPLAIN, "--time", "0.1"]) == 3


def test_running_out_of_memory_keeps_the_partial_result(prove_with, capfd):
    prove_with("if o[0] > 500: raise MemoryError\n    return 0")
    assert run([*EXPLAIN, "-o", "c.json", "--no-cross-check"]) == 3
    assert claim()["radius_at_least"] > 100 and "memory ran out" in capfd.readouterr().out
