"""The solver carries weight, and a second solver agrees with it."""

import dataclasses
from importlib import resources

import cvc5
import pytest
import z3
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify import InternalError, check, explain, prove
from stache_verify.cli.main import run
from stache_verify.engines.exhaustive import bfs
from tests.worlds import black_box, corner, moat_domain, tables, worlds

TAXI = [
    "explain",
    str(resources.files("stache_verify") / "data/taxi-dqn.zip"),
    "--domain",
    "Taxi-v4",
    "--state",
    "0,1,2,1",
]
STAYS = [{"name": "stays", "when": "x < 8", "always": "action == 'stay'"}]


def answer_from(monkeypatch, call, answer):
    real, calls = z3.Solver.check, []

    def stub(self, *arguments):
        calls.append(real(self, *arguments))
        return answer if len(calls) > call else calls[-1]

    monkeypatch.setattr(z3.Solver, "check", stub)
    return calls


def test_nothing_is_proved_if_z3_answers_unknown(monkeypatch):
    answer_from(monkeypatch, 0, z3.unknown)
    result = explain(corner, moat_domain(), "3,2")
    assert (result.status, result.radius, result.radius_at_least) == ("unknown", None, 1)
    assert not check(result, corner).proved
    assert prove(lambda _: 0, moat_domain(), STAYS).status == "unknown"
    assert run(TAXI) == 3


def test_an_early_unsat_is_caught_wherever_it_comes(monkeypatch):
    with monkeypatch.context() as patch:
        answers = answer_from(patch, 999, None)
        explain(corner, moat_domain(), "3,2")
    early = [call for call, answer in enumerate(answers) if answer == z3.sat]
    assert len(early) > 3
    for call in early[:-1]:  # the last proposal for the region may be spurious, and then unsat was true
        with monkeypatch.context() as patch, pytest.raises(InternalError):
            answer_from(patch, call, z3.unsat)
            explain(corner, moat_domain(), "3,2", cross_check=False)


def test_an_early_unsat_exits_4_and_writes_nothing(monkeypatch, tmp_path):
    answer_from(monkeypatch, 0, z3.unsat)
    assert run([*TAXI, "-o", str(tmp_path / "c.json")]) == 4
    assert not list(tmp_path.iterdir())
    with pytest.raises(InternalError):
        prove(corner, moat_domain(), STAYS, cross_check=False)


def test_engines_that_disagree_show_both_answers(monkeypatch):
    real = bfs.cutoff
    monkeypatch.setattr(bfs, "cutoff", lambda *given: dataclasses.replace(real(*given), distance=2, at_least=2))
    with pytest.raises(InternalError, match=r"smt: radius 3.*\n.*bfs: radius 2"):
        explain(corner, moat_domain(), "3,2")


def test_ctrl_c_inside_z3_reports_the_bounds_reached(monkeypatch):
    answer_from(monkeypatch, 3, z3.unknown)
    monkeypatch.setattr(z3.Solver, "reason_unknown", lambda _: "interrupted from keyboard")
    result = explain(corner, moat_domain(), "0,0")
    assert (result.status, result.reason) == ("unknown", "interrupted")
    assert 1 <= result.radius_at_least <= 6


def second_opinion(text):
    terms = cvc5.TermManager()
    solver, symbols = cvc5.Solver(terms), cvc5.SymbolManager(terms)
    solver.setOption("strict-parsing", "true")
    parser = cvc5.InputParser(solver, symbols)
    parser.setStringInput(cvc5.InputLanguage.SMT_LIB_2_6, text, "export")
    printed = ""
    while not (command := parser.nextCommand()).isNull():
        printed += command.invoke(solver, symbols)
    return printed.strip()


@settings(max_examples=25)
@given(worlds(most_states=60), st.sampled_from(["smt", "bfs"]), st.data())
def test_cvc5_finds_the_export_unsat_and_sat_without_a_lemma(tmp_path_factory, world, engine, data):
    path, seed = tmp_path_factory.mktemp("export") / "q.smt2", data.draw(st.sampled_from(world.states))
    explain(black_box(world, data.draw(tables(world))), world.domain, seed, engine=engine, smtlib=path)
    lines = path.read_text().splitlines()
    assert second_opinion("\n".join(lines)) == "unsat"
    for kind in ("queried", "boundary"):
        if needed := next((line for line in lines if line.endswith(f"; lemma: {kind}")), None):
            assert second_opinion("\n".join(line for line in lines if line != needed)) == "sat"


def test_names_stay_text_in_the_export(tmp_path):
    from stache_verify import Domain, Factor

    domain = Domain([Factor.numerical('abs|)\n(assert false) ;"é', 0, 3)], actions=2)
    explain(lambda seen: int(seen[0] > 1), domain, [0], region=False, smtlib=tmp_path / "q.smt2")
    lines = (tmp_path / "q.smt2").read_text().splitlines()
    assert second_opinion("\n".join(line for line in lines if "; lemma" not in line)) == "sat"
