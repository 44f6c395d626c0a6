"""What release 24b904e gave still holds. The files in its folder were written by that release: never rewrite them."""

import hashlib
import inspect
import json
import re
import shutil
from pathlib import Path

import pytest
import typer

import stache_verify
from stache_verify.cli.app import app
from stache_verify.cli.main import run
from tests.released import cases

RELEASE = Path(__file__).with_name("24b904e")
GOLDEN = json.loads((RELEASE / "golden.json").read_text())
# Sentences for people, and counts of work. A release fixes that they are there, not what they say.
FREE = {"assumptions", "scope", "notes", "reason", "queries", "near_ties"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in cases.FILES.items():
        Path(name).write_text(text)
    return tmp_path


def assert_kept(old, new, path):
    """A later release may add keys, and nothing else."""
    if isinstance(old, dict):
        assert old.keys() <= new.keys(), path
        for key in old.keys() - FREE:
            assert_kept(old[key], new[key], f"{path}.{key}")
    elif isinstance(old, list):
        assert len(old) == len(new), path
        for index, pair in enumerate(zip(old, new, strict=True)):
            assert_kept(*pair, f"{path}[{index}]")
    else:
        assert new == (pytest.approx(old, rel=1e-5, abs=1e-6) if isinstance(old, float) else old), path


@pytest.mark.parametrize("name", GOLDEN["hashes"])
def test_a_policy_keeps_its_hash(name, tmp_path):
    source, options = cases.policies(tmp_path)[name]
    if name == "LayerNorm module" and "bias" not in repr(cases.nn.LayerNorm(3)):
        pytest.skip("the hash holds the layer's printed form, and this torch prints it without its bias")
    assert stache_verify.load_policy(source, **options).sha256 == GOLDEN["hashes"][name]


@pytest.mark.parametrize("name", GOLDEN["commands"])
def test_a_command_keeps_its_json_and_its_exit_status(name, folder, capsys):
    assert run([*cases.COMMANDS[name], "--json"]) == GOLDEN["commands"][name]["exit"]
    assert_kept(GOLDEN["commands"][name]["json"], json.loads(capsys.readouterr().out), name)


@pytest.mark.parametrize("name", GOLDEN["certificates"])
def test_a_version_1_example_is_never_rewritten(name):
    text = cases.EXAMPLES.with_name(name).read_text(encoding="utf-8")
    assert hashlib.sha256(text.encode()).hexdigest() == GOLDEN["certificates"][name]


def test_a_version_1_checkpoint_resumes_without_a_query(folder, capsys):
    shutil.copy(RELEASE / "taxi.checkpoint", "work")
    assert run([*cases.RESUMED, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["queries"], found["radius"], found["region"]["size"]) == (0, 1, 136)


def test_every_released_name_argument_and_flag_is_still_there(shared):
    commands, missing = typer.main.get_command(app).commands, []
    for line in (shared / "released/24b904e/surface.txt").read_text().splitlines():
        if flag := re.fullmatch(r"(\w+) (--[\w-]+)", line):
            known = {"--help", *(name for p in commands[flag[1]].params for name in (*p.opts, *p.secondary_opts))}
            missing += [] if flag[2] in known else [line]
        elif named := re.fullmatch(r"(\w+)(?:\.(\w+))?(?:\((\w+)(?:=| at (\d+))\))?", line):
            owner, member, argument, position = named.groups()
            found = getattr(stache_verify, owner)
            found = getattr(found, member) if member else found
            if argument:
                parameters = inspect.signature(found).parameters
                open_ended = any(p.kind is p.VAR_KEYWORD or p.kind is p.VAR_POSITIONAL for p in parameters.values())
                kept = list(parameters)[int(position)] == argument if position else argument in parameters or open_ended
                missing += [] if kept else [line]
    assert missing == []
