"""The pytest plugin, run as its users run it: in a process of its own, found through its entry point."""

import json
import re
import subprocess
import sys

import pytest

from stache_verify import explain, prove
from tests.diff.support import write_line

CONFIGURED = """[pytest]
testpaths = tests
stache_policy = old.npy
stache_domain = line.toml
stache_certificates = build/certs
stache_properties = rule.toml
"""


@pytest.fixture
def project(tmp_path):
    write_line(tmp_path, old=5, good=6, bad=3)
    for folder in ("tests", "build/certs"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "tests/test_own.py").write_text("def test_own():\n    assert 1 + 1 == 2\n")
    (tmp_path / "pytest.ini").write_text(CONFIGURED)
    made = explain(tmp_path / "old.npy", tmp_path / "line.toml", "0", attribution=False)
    made.save_certificate(tmp_path / "build/certs/start.json")
    return tmp_path


def pytest_in(folder, *arguments):
    options = ["-rA", "-q", "-p", "no:cacheprovider", "-p", "no:hypothesispytest", "-p", "no:xdist", *arguments]
    done = subprocess.run([sys.executable, "-m", "pytest", *options], cwd=folder, capture_output=True, text=True)
    outcomes = re.findall(r"^(PASSED|FAILED) \S*?([\w.]+::\w+)", done.stdout, re.MULTILINE)
    assert len(outcomes) == len({name for _, name in outcomes})
    return done.returncode, {name: word for word, name in outcomes}, done.stdout + done.stderr


def test_unconfigured_it_collects_and_imports_nothing(project):
    (project / "pytest.ini").write_text("[pytest]\n")
    (project / "tests/test_own.py").write_text(
        "import sys\n"
        "def test_own():\n"
        "    ours = {name for name in sys.modules if name.startswith('stache_verify')}\n"
        "    light = ('', '.pytest_plugin', '.report', '.report.forms', '.results', '.results.display')\n"
        "    assert ours == {'stache_verify' + name for name in light}\n"
        "    assert not {'numpy', 'torch', 'z3'} & set(sys.modules)\n"
    )
    assert pytest_in(project)[:2] == (0, {"test_own.py::test_own": "PASSED"})


def test_configured_files_become_tests_beside_the_project_s_own(project):
    names = ["test_own.py::test_own", "start.json::certificate", "rule.toml::calm"]
    retrained = ["--stache-policy=good.npy", "--stache-retrained"]
    assert pytest_in(project, *retrained)[:2] == (0, dict.fromkeys(names, "PASSED"))
    assert list(pytest_in(project / "tests", "test_own.py")[1]) == names[:1]


def test_only_what_is_accepted_and_proved_passes(project):
    certificates = project / "build/certs"
    prove(project / "bad.npy", project / "line.toml", project / "rule.toml").save_certificate(
        certificates / "true.json"
    )
    named = json.loads((certificates / "start.json").read_text())
    named["domain"] |= {"source": "python", "name": "trap.py:domain", "dynamics": True}
    (certificates / "code.json").write_text(json.dumps(named))
    (project / "trap.py").write_text("open('sprung', 'w')\n")
    (project / "typo.toml").write_text("[[properties]]\n")
    status, outcomes, printed = pytest_in(
        project, "-m", "stache_verify", "--stache-policy=bad.npy", "--stache-properties=."
    )
    assert (status, len(outcomes), set(outcomes.values())) == (1, 5, {"FAILED"})
    for words in ("hashes differ", "truthful", "Witness: x=3: high", "unknown key"):
        assert words in printed
    assert "Traceback" not in printed
    assert not (project / "sprung").exists()


@pytest.mark.parametrize(
    ("option", "words"), [("stache_certificates=tests", "no certificate"), ("stache_policy=", "needs")]
)
def test_a_wrong_setting_stops_the_run(project, option, words):
    status, _, printed = pytest_in(project, "-o", option)
    assert status == pytest.ExitCode.USAGE_ERROR
    assert words in printed
