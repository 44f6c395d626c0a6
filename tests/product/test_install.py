"""The package as users get it, away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_once_installed(source, tmp_path):
    copy, site, elsewhere = tmp_path / "copy", tmp_path / "site", tmp_path / "elsewhere"
    shutil.copytree(ROOT / "stache_verify", copy / "stache_verify", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    if source == "wheel":
        call(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, copy)
        (package,) = tmp_path.glob("*.whl")
    else:
        git = [
            "git",
            "-C",
            copy,
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
            "-c",
            "commit.gpgsign=false",
        ]
        for step in (["init"], ["add", "."], ["commit", "-m", "copy"]):
            call(*git, *step)
        package = f"git+{copy.as_uri()}"
    call(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, package)
    elsewhere.mkdir()
    there = {"cwd": elsewhere, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in call(sys.executable, "-c", "import stache_verify; print(stache_verify.__file__)", **there)
    printed = call(sys.executable, site / "bin/stache-verify", "demo", **there)
    assert "PROVED" in printed and "ACCEPTED" in printed
    assert "<svg" in (elsewhere / "stache-demo/report.html").read_text(encoding="utf-8")


def test_help_imports_nothing_heavy():
    program = (
        "import sys; from stache_verify.cli.main import run\n"
        "assert run(['--help']) == run(['explain', '--help']) == 0\n"
        "print('loaded:', sorted({'torch', 'z3', 'gymnasium', 'scipy', 'ray'} & set(sys.modules)))"
    )
    assert call(sys.executable, "-c", program).endswith("loaded: []\n")
