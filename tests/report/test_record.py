"""What a filed report says of itself, and the short forms of a result."""

import html
import json
import re
import shlex
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import stache_verify as sv
from stache_verify.cli.main import run
from stache_verify.report.document import Table
from stache_verify.results.readable import inward, number, percent_at_most, reading
from tests.report.support import NAMES

LAKE = {"domain": "FrozenLake-v1", "env_args": {"is_slippery": False}}
CALLS = {
    "attribute": lambda: sv.attribute(Path("a b.npy"), state=[1, 0], indicator=True, groups={"g": ["row"]}, **LAKE),
    "explain": lambda: sv.explain("a b.npy", state=np.array([1, 1]), freeze={"row"}, attribution=False, **LAKE),
    "prove": lambda: sv.prove("a b.npy", spec="s.toml", cross_check=False, black_box=False, **LAKE),
    "tube": lambda: sv.tube("a b.npy", state={"row": 0, "col": 1}, steps=2, region=False, **LAKE),
    "audit": lambda: sv.audit("a b.npy", over="reachable", **LAKE),
    "diff": lambda: sv.diff(["a b.npy", "a b.npy", "c.npy"], when="row > 0", max_changed=0.5, **LAKE),
    "simulate": lambda: sv.simulate("a b.npy", episodes=2, seed=3, tolerance={"row": 1}, **LAKE),
}


def commands(page):
    return [shlex.split(html.unescape(text))[1:] for text in re.findall("<code>(stache-verify .*?)</code>", page)]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a b.npy", np.arange(16) % 3)
    np.save("c.npy", np.arange(16) % 4)
    Path("s.toml").write_text('[[property]]\nname = "p"\nalways = "action != 3"')


@pytest.mark.parametrize("name", CALLS)
def test_the_reports_commands_give_the_result_again_and_check_it(name, files, capsys):
    result = CALLS[name]()
    *checks, again = commands(result._repr_html_())
    run([*again, "--json"])
    assert json.loads(capsys.readouterr().out) == json.loads(json.dumps(result.to_dict()))
    assert len(checks) == hasattr(result, "certificate")
    for check in checks:
        result.save_certificate("CERTIFICATE.json")
        assert run(check) == 0


def test_a_command_names_the_certificate_that_it_wrote(files):
    run(["prove", "a b.npy", "--domain", "FrozenLake-v1", "--spec", "s.toml", "-o", "c.json", "--junit", "j.xml"])
    written = Path("j.xml").read_text()
    assert "stache-verify check c.json --policy 'a b.npy' --domain FrozenLake-v1 --spec s.toml" in written
    assert f"gymnasium {metadata.version('gymnasium')}" in written and "Range of row: 0 to 3" in written


def test_an_object_gets_a_stand_in(results):
    page = results("taxi audit")._repr_html_()
    assert commands(page) == [["audit", "POLICY", "--domain", "Taxi-v4"]] and "objects for POLICY" in page


@pytest.mark.parametrize("name", NAMES)
def test_every_result_has_a_record_a_short_repr_and_a_frame(results, name):
    result = results(name)
    page = result._repr_html_()
    assert f"stache-verify {metadata.version('stache-verify')}" in page and ">range</th>" in page
    assert repr(result).startswith(f"<{type(result).__name__} ") and len(repr(result)) < 160
    assert result.to_frame().empty == (name in ("unknown", "odd tolerance"))


def test_frames_hold_the_results_rows(results):
    audit = results("taxi audit")
    frame, worst = audit.to_frame(), max((region.worst[0] for region in audit.brittle), key=lambda state: state.risk)
    assert frame["radius"].value_counts().to_dict() == audit.radius_histogram
    assert frame.iloc[0][[*worst.state, "action", "risk"]].tolist() == [*worst.state.values(), worst.action, worst.risk]
    assert results("lake log").to_frame("mismatches")["line"].tolist() == [3]
    assert results("taxi").to_frame()["action"].tolist() == [each.action for each in results("taxi").counterfactuals]
    with pytest.raises(sv.InputError, match="Did you mean 'brittle'"):
        audit.to_frame("britle")


def test_a_column_that_says_nothing_is_dropped():
    table = Table("abcd", [["0", "", "–", None], None, ["0", None, "–", "1"]], list)
    assert [column.heading for column in table.columns(3, 8)] == ["a", "c", "d"]


def test_rounding_never_claims_more():
    assert [reading(x) for x in (0.1234567, float(np.float32(0.2)), 2.0, "0.10000000149")] == [
        "0.1234567",
        "0.200000",
        "2.0",
        "0.10000000149",
    ]
    assert [number(x) for x in (-0.0, 243.71, 9999.7, 123456.7)] == ["0", "243.7", "10,000", "123,457"]
    assert inward(0.12345612345, 0.22345699999) == ("0.123457", "0.223456")
    assert inward(1.000000001, 1.000000002) == ("1.000000001", "1.000000002")
    assert [percent_at_most(x) for x in (0.095034, 0.25, 1)] == ["9.51%", "25%", "100%"]
