"""`why` as a user runs it."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from stache_verify import Domain, Factor, why
from stache_verify.cli.main import run
from stache_verify.report.terminal import show
from tests.product.test_certificates import SCHEMA

WHY = ["why", "scores.npy", "--domain", "Taxi-v4", "--state", "0,1,2,1"]


def test_words_files_and_the_plugin(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("scores.npy", np.random.default_rng(0).random((500, 6)))
    assert run([*WHY, "-o", "why.json", "--report", "why.html", "--figure", "why.svg"]) == 0
    claim = json.loads((tmp_path / "why.json").read_text())["claim"]
    first = claim["sufficient"][0][0]
    assert f"{claim['action']}, because {first} = {claim['state'][first]}" in capsys.readouterr().out
    assert "Counterfactual Shapley value" in "".join(ElementTree.parse("why.svg").getroot().itertext())
    assert "stache-verify check why.json" in (tmp_path / "why.html").read_text(encoding="utf-8")

    assert run([*WHY, "--max-queries", "3", "--json", "-o", "part.json"]) == 3
    assert json.loads(capsys.readouterr().out)["complete"] is False
    for name in ("why.json", "part.json"):
        SCHEMA.validate(json.loads((tmp_path / name).read_text()))
    flags = ["--stache-certificates=why.json", "--stache-certificates=part.json", "--stache-policy=scores.npy"]
    tested = subprocess.run([sys.executable, "-m", "pytest", *flags], capture_output=True, text=True, timeout=300)
    assert "1 failed, 1 passed" in tested.stdout and "a partial answer" in tested.stdout


@pytest.mark.parametrize(
    ("policy", "reach", "words"),
    [
        (lambda _: 0, None, "<b>, whatever the factors\n"),
        (lambda seen: int(seen[0] > 2), None, "<b>, because x = 2, whatever the rest\n"),
        (lambda seen: int(seen[0] > 2), 1, "<b>, because x = 2, whatever the rest within 1 step each\n"),
        (lambda seen: int(max(seen) > 2), None, "<b>, because x = 2 and y = 2\n"),
    ],
)
def test_the_sentence(policy, reach, words, capsys):
    domain = Domain([Factor.numerical(name, 0, 4) for name in "xy"], actions=["<b>", "go"])
    result = why(policy, domain, [2, 2], reach=reach)
    show(result)
    assert words in capsys.readouterr().out
    assert "“&lt;b&gt;”" in result._repr_html_()
