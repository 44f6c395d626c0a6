import pickle
import subprocess
import sys

import numpy as np
import pytest

import stache_verify as sv
from stache_verify.cli.main import run
from stache_verify.policies.oracle.oracle import Oracle
from tests.report.support import NAMES

LAKE = ["--domain", "FrozenLake-v1", "--json"]


@pytest.mark.parametrize("name", NAMES)
def test_every_report_names_its_policies(results, name):
    result = results(name)
    page = result._repr_html_()
    assert result.context.policies and all(policy["sha256"] in page for policy in result.context.policies)


def test_an_unpickled_result_draws_itself_where_nothing_was_imported():
    domain = sv.Domain([sv.Factor.numerical(name, 0, 3) for name in "ab"], actions=2)
    result = sv.explain(np.arange(16) // 8, domain, [0, 0])
    code = "import pickle, sys; sys.stdout.buffer.write(pickle.load(sys.stdin.buffer)._repr_html_().encode())"
    shown = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(result), capture_output=True, check=True)
    assert shown.stdout.decode() == result._repr_html_()


@pytest.mark.parametrize(
    "command", [["explain", "a.npy", "--state", "0,0"], ["audit", "a.npy"], ["diff", "a.npy", "b.npy"]], ids=str
)
def test_figures_cost_queries_only_when_a_file_will_show_them(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", np.arange(16) % 4)
    np.save("b.npy", np.arange(16) % 3)
    calls, ask = [], Oracle.ask
    monkeypatch.setattr(Oracle, "ask", lambda *arguments, **options: calls.append(1) or ask(*arguments, **options))
    run([*command, *LAKE])
    plain, printed = len(calls), capsys.readouterr().out
    run([*command, *LAKE, "--report", "report.html"])
    assert len(calls) > 2 * plain
    assert capsys.readouterr().out == printed
