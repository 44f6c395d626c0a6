"""The kernel needs nothing of ours."""

import ast
import json
import pickle
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from stache_verify import check, kernel, load_policy
from stache_verify.checker.core import subject_of
from stache_verify.runtime.budget import Budget
from tests.worlds import altered

KERNEL, ROOT = Path(kernel.__file__).parent, Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "certificates/examples"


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


def test_a_copy_in_an_empty_folder_checks_the_examples(tmp_path):
    modules, cases, expected = runpy.run_path(str(EXAMPLES / "policies.py")), [], []
    listed = json.loads((EXAMPLES / "policies.json").read_text())
    loaded = {source: load_policy(str(ROOT / source)) for source in {s for sources in listed.values() for s in sources}}
    for name, sources in listed.items():
        certificate, policies = json.loads((EXAMPLES / name).read_text()), [loaded[source] for source in sources]
        subject = subject_of(certificate, policies, None, Budget())
        given = [plain(oracle, source, modules) for oracle, source in zip(subject.oracles, sources, strict=True)]
        outcomes = outcomes_of(subject) if "closed-loop" in name else None
        false = altered(certificate, ("claim", "status"), "changed")
        cases += [(name, certificate, given, outcomes), (name, false, given, outcomes)]
        expected += [f"{name} {check(certificate, tuple(policies)).proved}", f"{name} rejected"]

    shutil.copytree(KERNEL, tmp_path / "kernel")
    shutil.copy(Path(__file__).with_name("alone.py"), tmp_path)
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        (tmp_path / folder.name).symlink_to(folder)
    (tmp_path / "cases").write_bytes(pickle.dumps(cases))
    command = [sys.executable, "-S", "-E", "alone.py", "cases"]  # no site-packages, and no PYTHONPATH
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == expected, done.stderr
