"""A proof says where runs end, and is refused if it would cover less than the domain seems to say."""

import copy

import pytest

from stache_verify import Domain, Factor, InputError, audit, check, diff, load_domain, prove
from stache_verify.domains.builtins.registry import BUILTINS
from stache_verify.results.sentences import finding
from stache_verify.tasks.init import init
from tests.plants.support import always, line, linear, windy

HALVING, IDLE = linear([-0.5]), linear([0.0])


def test_a_pole_that_always_falls_breaks_a_limit_past_the_end_of_its_episode(tmp_path):
    init("CartPole-v1", tmp_path / "d.toml", plant=True)
    pushing = linear([0.0] * 4, [0.0] * 4, bias=[0.0, 1.0])
    (verdict,) = prove(pushing, tmp_path / "d.toml", [always("abs(angle) <= 0.3")]).properties
    assert verdict.status == "violated" and verdict.replayed_in == "CartPole-v1"


def test_a_proof_of_runs_that_end_says_so_and_by_when():
    result = prove(IDLE, line(next={"x": "x + 0.25"}, ends="x > 0.8"), [always("x < 2"), always("x < 3", within=3)])
    ever, brief = result.to_dict()["properties"]
    assert (ever["status"], ever["until_end"], ever["ends_by"]) == ("proved", True, 4)
    assert "until it ends where x > 0.8. Every run ends by step 4." in ever["scope"]
    assert brief["until_end"] and brief["ends_by"] is None and "from step 3 to step 3" in brief["scope"]
    assert "all time" not in ever["scope"]
    assert finding(result.context.spec[0], result.properties[0]).startswith("It holds until a run ends")
    assert "2 hold only until a run ends" in str(result)


def test_a_plant_without_ends_is_proved_for_all_time():
    (verdict,) = prove(HALVING, line(), [always("abs(x) < 0.2")]).properties
    assert verdict.status == "proved" and not verdict.until_end and "for all time" in verdict.scope


@pytest.mark.parametrize(
    ("stays", "last", "said"),
    [(False, 3, "Every run ends by step 3, the first at step 2."), (True, None, "from step 2 on, and some can go on")],
)
def test_finite_dynamics_say_when_runs_end(stays, last, said):
    def step(state, action):
        outcomes = [(0.5, {"x": state["x"] + 1}, 0, state["x"] == 2)]
        return [*outcomes, (0.5, state, 0, False)] if stays else [(1, *outcomes[0][1:])]

    domain = Domain([Factor.numerical("x", 0, 9)], actions=2, dynamics=step, initial=[{"x": 0}, {"x": 1}])
    (verdict,) = prove(lambda _: 0, domain, [always("x <= 5")]).properties
    assert (verdict.status, verdict.until_end, verdict.ends_by) == ("proved", True, last) and said in verdict.scope


@pytest.mark.parametrize("let", [{}, {"push": "2 * gust"}])
def test_a_disturbance_that_moves_nothing_is_refused(let):
    domain, spec = line(disturbance={"gust": [-1, 1]}, let=let), [always("abs(x) <= 0.2")]
    with pytest.raises(InputError, match="uses the disturbance 'gust'"):
        prove(HALVING, domain, spec)
    assert prove(HALVING, domain, [{"name": "grid", "always": "u <= 1"}]).status == "proved"


def test_a_stored_proof_with_such_a_disturbance_is_accepted_and_says_so_but_is_not_made_afresh():
    certificate = copy.deepcopy(prove(HALVING, windy(), [always("abs(x) <= 0.3", within=3)]).certificate)
    certificate["domain"]["plant"]["next"]["x"] = "x + u"
    result = check(certificate, HALVING)
    assert result.status == "accepted" and any("wind is in no equation" in line for line in result.assumptions)
    with pytest.raises(InputError, match="'wind'"):
        check(certificate, linear([-0.4]), retrained=True)


BRAKES = linear([0.0], [1.0], bias=[0.0, -20.3])
SPEEDING = [{"name": "brakes", "when": "speed > 20", "always": "action == 1", "over": "reals"}]


def road(high=40, step=1, **real):
    return Domain([Factor.numerical("speed", 0, high, step, **real)], actions=2)


def test_whole_values_under_a_claim_over_the_reals_must_be_declared():
    proof = prove(BRAKES, road(real=False), SPEEDING)
    assert (
        proof.status == "proved" and "no number between the grid's values is covered for speed" in proof.assumptions[-1]
    )
    assert prove(BRAKES, road(real=True), SPEEDING).status == "violated"
    for task in (
        lambda: prove(BRAKES, road(), SPEEDING),
        lambda: diff(BRAKES, BRAKES, road(), spec=SPEEDING),
        lambda: check(proof, BRAKES, road(), retrained=True),
        lambda: audit(BRAKES, road(), states=[[22]], tolerance="speed=2"),
    ):
        with pytest.raises(InputError, match=r"whole values of the factor 'speed'.*`real = true`.*`real = false`"):
            task()
    assert check(proof, BRAKES, road()).status == check(proof, BRAKES, retrained=True).status == "accepted"
    assert road().describe() == road(real=False).describe()
    assert prove(BRAKES, road(high=1), [SPEEDING[0] | {"when": None, "always": "action == 0"}]).status == "proved"
    with pytest.raises(InputError, match="says `real = false`"):
        prove(BRAKES, road(step=0.5, real=False), SPEEDING)


def test_listed_whole_values_must_be_declared_too(tmp_path):
    text = 'actions = 2\n[[factor]]\nname = "speed"\ntype = "numerical"\nvalues = [0, 20, 40]\n'
    (tmp_path / "d.toml").write_text(text)
    with pytest.raises(InputError, match="in place of `values`"):
        prove(BRAKES, tmp_path / "d.toml", SPEEDING)
    (tmp_path / "d.toml").write_text(f"{text}real = false\n")
    assert prove(BRAKES, tmp_path / "d.toml", SPEEDING).status == "proved"


@pytest.mark.parametrize("name", BUILTINS)
def test_the_builtins_and_their_files_declare_their_whole_values(tmp_path, name):
    init(name, tmp_path / "d.toml")
    for factor in (*load_domain(name).space.factors, *load_domain(tmp_path / "d.toml").space.factors):
        assert factor.kind != "numerical" or factor.fractional or factor.discrete
