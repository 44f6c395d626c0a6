"""The kernel needs nothing of ours, and loads no more of itself than the assessor's page says."""

import ast
import json
import pickle
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from stache_verify import check, kernel, load_policy, prove
from stache_verify.checker.core import subject_of
from stache_verify.runtime.budget import Budget
from tests.checker import assessor
from tests.worlds import altered

KERNEL, ROOT = Path(kernel.__file__).parent, Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "certificates/examples"
BOX = """
(declare-const X_0 Real) (declare-const X_1 Real) (declare-const Y_0 Real) (declare-const Y_1 Real)
(assert (>= X_0 0.75)) (assert (<= X_0 1)) (assert (>= X_1 0.25)) (assert (<= X_1 1))
(assert (>= Y_0 Y_1))
"""


def test_it_imports_only_the_standard_library_and_numpy():
    depths = {
        node: len(path.relative_to(KERNEL).parts)
        for path in KERNEL.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
    }
    names = [alias.name for node in depths if isinstance(node, ast.Import) for alias in node.names]
    froms = [node for node in depths if isinstance(node, ast.ImportFrom)]
    names += [node.module for node in froms if not node.level]
    assert {name.split(".")[0] for name in names} - sys.stdlib_module_names == {"numpy"}
    assert all(node.level <= depths[node] for node in froms)  # no relative import climbs out of it


def plain(oracle, source, modules):
    if (name := source.rpartition(":")[2]) in ("valve", "cautious_valve"):
        weights = [value.numpy() for value in modules[name].state_dict().values()]
        return {"weights": weights}
    space = oracle.space
    return {"actions": oracle.ask(space.unrank(np.arange(space.size))).reshape(space.sizes)}


def outcomes_of(subject):
    found, space = {}, subject.space
    for state in space.unrank(np.arange(space.size)):
        for action in range(subject.oracle.action_count):
            step = subject.domain.dynamics.step(state[None], np.array([action]))
            found[*state.tolist(), action] = list(zip(step.successors, step.probability, step.terminated, strict=True))
    return found


@pytest.fixture(scope="module")
def checked_alone(tmp_path_factory):
    """For each example and a VNN-LIB box: the verdict of `check`, and alone.py's lines for it and for a forgery."""
    folder, modules = tmp_path_factory.mktemp("alone"), runpy.run_path(str(EXAMPLES / "policies.py"))
    listed = json.loads((EXAMPLES / "policies.json").read_text())
    loaded = {source: load_policy(str(ROOT / source)) for source in {s for sources in listed.values() for s in sources}}
    certificates = {name: json.loads((EXAMPLES / name).read_text()) for name in listed}
    (folder / "box.vnnlib").write_text(BOX)
    (valve,) = listed["box"] = listed["prove-reals.json"]
    certificates["box"] = prove(loaded[valve], None, folder / "box.vnnlib").certificate
    cases, verdicts = [], []
    for name, sources in listed.items():
        certificate, policies = certificates[name], [loaded[source] for source in sources]
        subject = subject_of(certificate, policies, None, Budget())
        given = [plain(oracle, source, modules) for oracle, source in zip(subject.oracles, sources, strict=True)]
        outcomes = outcomes_of(subject) if "closed-loop" in name else None
        false = altered(certificate, ("claim", "status"), "changed")
        cases += [(certificate, given, outcomes), (false, given, outcomes)]
        verdicts.append(check(certificate, tuple(policies)).proved)

    shutil.copytree(KERNEL, folder / "kernel")
    shutil.copy(Path(__file__).with_name("alone.py"), folder)
    for package in Path(np.__file__).parents[1].glob("numpy*"):
        (folder / package.name).symlink_to(package)
    (folder / "cases").write_bytes(pickle.dumps(cases))
    command = [sys.executable, "-S", "-E", "alone.py", "cases"]  # no site-packages, and no PYTHONPATH
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lines = list(map(json.loads, done.stdout.splitlines()))
    return dict(zip(listed, zip(verdicts, lines[::2], lines[1::2], strict=True), strict=True))


def test_a_copy_in_an_empty_folder_checks_the_examples(checked_alone):
    for name, (verdict, (alone, _), (forged, _)) in checked_alone.items():
        assert (alone, forged) == (verdict, "rejected"), name


# Words from the row of the assessor's page that covers each example, by a part of the example's name.
ROWS = {
    "box": "a box",
    "prove-reals": "`when`",
    "prove-valid": "on a grid",
    "prove-tolerance": "sensor error",
    "closed-loop": "closed loop",
    "plant": "plant",
    "explain": "`explain`",
    "why": "`why`",
    "diff": "`diff`",
}


def test_the_assessor_is_told_what_each_check_loads(checked_alone):
    claims = assessor.claims()
    for name, (_, (_, loaded), _) in checked_alone.items():
        (words,) = [words for part, words in ROWS.items() if part in name]
        listed = next(files for claim, (files, _) in claims.items() if words in claim)
        loaded = assessor.with_packages({KERNEL / file for file in loaded})
        assert loaded == listed if name == "box" else loaded <= listed, name


def test_the_assessor_is_told_each_claims_files_and_lines(monkeypatch):
    monkeypatch.syspath_prepend(KERNEL.parent)
    claims, parts = assessor.claims(), assessor.parts()
    for name, (files, lines) in (claims | parts).items():
        assert lines == pytest.approx(assessor.lines_of(files), rel=0.05, abs=20), name
    for name, (files, _) in claims.items():
        assert assessor.imported_with(files) == files, name
    named = set().union(*(files for files, _ in (claims | parts).values()))
    assert named == set(KERNEL.rglob("*.py"))
