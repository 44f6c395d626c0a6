"""What the terminal and `print` show."""

import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

import stache_verify as sv
from stache_verify.cli.main import run
from stache_verify.report import page, terminal
from stache_verify.report.document import Document, Fact, Figure, PageOnly, Section, Table
from stache_verify.results.proof import Step, Witness
from tests.report.support import NAMES, ODD, ODD_NAMES, parsed, text_of
from tests.report.test_record import CALLS, LAKE, commands, files  # noqa: F401


@pytest.mark.parametrize("name", CALLS)
def test_print_shows_what_the_command_shows(name, files, capsys):  # noqa: F811
    result = CALLS[name]()
    run(commands(result._repr_html_())[-1])
    shown = capsys.readouterr().out
    print(result)
    assert capsys.readouterr().out == shown and len(shown.splitlines()) > 3


def test_print_shows_a_check():
    policy = np.arange(16) % 3
    checked = sv.check(sv.why(policy, state=[1, 0], **LAKE), policy)
    assert str(checked).splitlines()[0] == "ACCEPTED"
    assert all(" ".join(line.split()) in " ".join(str(checked).split()) for line in checked.scope + checked.assumptions)


@pytest.mark.parametrize("name", NAMES)
def test_a_summary_is_plain_text_with_every_assumption(results, name, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    result = results(name)
    shown = " ".join(str(result).split())
    assert shown.isprintable()
    assert all(assumption in shown for assumption in result.assumptions)
    assert (ODD in shown) == (name in ODD_NAMES)


def test_a_summary_does_not_load_matplotlib():
    script = (
        "import sys, numpy as np, stache_verify as sv\n"
        "a, b, lake = *np.random.default_rng(0).random((2, 16, 4)), 'FrozenLake-v1'\n"
        "print(*(task(a, lake, '0,1') for task in (sv.explain, sv.why, sv.tube, sv.attribute)))\n"
        "print(sv.audit(a, lake), sv.diff(a, b, lake), sv.simulate(a, lake, episodes=1))\n"
        "assert 'matplotlib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_the_page_shows_all_of_a_document_and_the_terminal_builds_only_its_summary(results, monkeypatch):
    built = []
    table = Table(["n"], range(30), lambda n: built.append(n) or [f"row {n}"], summary_rows=2, page_rows=20)
    figure = Figure("empty", "A caption.", lambda empty: built.append("figure"))
    section = Section("Title", [table, figure, PageOnly(lambda: built.append("detail") or "A detail.")])
    document = Document("Test", "unknown", "A headline.", ["An assumption."], Fact("Size", "3", " cells"), section)
    monkeypatch.setattr("stache_verify.report.document.view", lambda result: document)
    assert terminal.summary(None).splitlines() == [
        "UNKNOWN  A headline.",
        "Size  3 cells",
        "",
        "Title",
        "  n",
        "  row 0",
        "  row 1",
        "  and 28 more (--json lists them)",
        "",
        "Assumed: An assumption.",
    ]
    assert built == [0, 1]
    text = text_of(parsed(results("taxi")))
    assert built[2:] == [*range(20), "figure", "detail"]
    assert all(part in text for part in ("A headline.", "An assumption.", "row 19", "and 10 more", "A detail."))
    assert "row 20" not in text and "A caption." in page.page(results("taxi"))


def test_the_page_of_why_gives_the_reason_in_its_headline():
    assert "because row = 1" in text_of(parsed(sv.why(np.arange(16) // 4, state=[1, 0], **LAKE)).find(".//h1"))


@pytest.mark.parametrize("value", [float(np.nextafter(np.float32(2.5), np.float32(0))), 2.5 - 1e-13])
def test_a_witness_is_not_rounded_onto_its_limit(results, value):
    proof = results("odd proof")
    state = {ODD: value, "kind": ODD, "day": "a"}
    for trace in (None, (Step(state, "stop"),)):
        verdict = replace(proof.properties[0], witness=Witness(state, "stop", trace))
        shown = replace(proof, properties=(verdict,))
        assert "2.4999" in str(shown) and "2.4999" in shown._repr_html_()


def test_the_same_actions_are_claimed_only_at_the_grid_points_of_a_real_factor():
    domain = sv.Domain([sv.Factor.numerical("k", 0, 6, real=True, step=1)], actions=2)
    assert "at every grid point" in str(sv.diff(lambda o: 0, lambda o: int(4 < o[0] < 5), domain))


def test_a_simulation_without_an_episode_is_not_called_tested():
    shown = str(sv.simulate(np.arange(16) % 3, time=1e-9, **LAKE))
    assert shown.startswith("UNKNOWN") and "tested" not in shown.lower()


def test_a_vacuous_property_is_skipped_in_junit(results, tmp_path):
    results("lake proof").save_junit(tmp_path / "j.xml")
    suite = ElementTree.parse(tmp_path / "j.xml").find("testsuite")
    assert [case.get("name") for case in suite.iterfind("testcase[skipped]")] == ["never"]
    assert suite.get("skipped") == "1"


def test_an_audit_in_which_no_sensor_flips_has_its_charts_only_on_the_page():
    domain = sv.Domain([sv.Factor.numerical("k", 0, 6, real=True)], actions=2)
    result = sv.audit(lambda o: 0, domain, states=[[1.0], [2.0]], tolerance="k=0.1")
    assert "Which sensors" not in str(result) and "Which sensors" in result._repr_html_()
