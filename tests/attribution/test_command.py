import json
import runpy
from importlib.resources import files
from pathlib import Path

import pytest

from stache_verify.cli.main import run
from stache_verify.domains.domain import Domain
from stache_verify.space.factor import Factor
from stache_verify.tasks.attribute import attribute

TAXI = str(files("stache_verify") / "data" / "taxi-dqn.zip")
COMMAND = ["attribute", TAXI, "--domain", "Taxi-v4", "--state", "0,0,R,Y"]
EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def test_the_flags_give_the_result_of_the_keywords(capfd, tmp_path):
    (log := tmp_path / "log.csv").write_text("row,col,passenger,destination\n0,3,G,R\n4,0,Y,R\n")
    flags = "--measure CD --against west --group at=row,col --group rest=* --exact-up-to 1 --orders 7 --seed 3 --json"
    assert run([*COMMAND, *flags.split(), "--background", str(log)]) == 0
    options = {"groups": {"at": ["row", "col"], "rest": "*"}, "exact_up_to": 1, "orders": 7, "seed": 3}
    wanted = attribute(TAXI, "Taxi-v4", "0,0,R,Y", measure="cd", against="west", background=log, **options)
    assert json.loads(capfd.readouterr().out) == wanted.to_dict()


def test_the_task_needs_no_policy(capfd):
    assert run(["attribute", "none", "--domain", "GridWorld-2", "--state", "1,0", "--source", "resolve"]) == 0
    shown = capfd.readouterr().out
    assert "Why right rather than the other actions?  not certified" in shown
    assert "resolve over 6 reachable states" in shown


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        ("--max-queries 5", 3, "No values were computed. The limit of 5"),
        ("--on x", 2, "no --on"),
        ("--group =row", 2, "needs a name"),
    ],
)
def test_exit_codes(capfd, flags, code, message):
    assert run([*COMMAND, *flags.split()]) == code
    assert message in "".join(capfd.readouterr())


def test_bars_are_signed_ranked_and_show_names_as_text(monkeypatch):
    monkeypatch.setattr("stache_verify.report.views.attribution._BARS_ALONE", 3)
    domain = Domain([Factor.numerical(name, 0, 2) for name in ("[red]a", "b\x1b", "c", "d")])
    printed = str(attribute(lambda o: [9 + o @ [1, -2, 0.25, 0.25], 0], domain, [2] * 4))
    first, second, rest = (line for line in printed.splitlines() if "│" in line)
    assert first.split() == ["b\\x1b", "=", "2", "-2.000", "█" * 16 + "│"]
    assert second.split() == ["[red]a", "=", "2", "+1.000", "│" + "█" * 8]
    assert rest.split() == ["2", "others", "+0.500", "│" + "░" * 4]
    assert "sum to -0.5: 8 with every factor seen, less 8.5 with none." in " ".join(printed.split())


def test_the_shapley_example_covers_six_environments(capsys, monkeypatch):
    monkeypatch.setattr("stache_verify.attribution.visits.ROLLOUT_STEPS", 200)
    runpy.run_path(EXAMPLES / "reproduce_shapley.py")["main"](["--minesweeper-size", "3", "--steps", "50"])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert sum(", on " in line for line in lines) == 6
    assert "(0,2) CD down over up row +3.500 col -2.500 sum +1.000" in lines


def test_the_stache_example_gives_the_regions_that_the_docs_state(shared, capsys):
    runpy.run_path(EXAMPLES / "reproduce_stache.py")["main"]([str(shared / "policies")])
    sizes = [line.split()[-2] for line in capsys.readouterr().out.splitlines()[1:]]
    assert sizes[:3] + sizes[4:] == ["9", "3", "3", "1", "125", "23", "23"]
