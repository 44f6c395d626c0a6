"""The paper's environments, and the reference values for them."""

import itertools
import json
from collections import Counter
from functools import cache

import gymnasium
import numpy as np
import pytest

from stache_verify.attribution import merging
from stache_verify.attribution.background import BackgroundSurvey
from stache_verify.attribution.effort import QUICK_LOOK
from stache_verify.attribution.game import best_action, game_of
from stache_verify.attribution.model import every_action, explore
from stache_verify.attribution.request import Request
from stache_verify.domains.load import load_domain
from stache_verify.kernel.arrays import no_limit
from stache_verify.runtime.errors import InputError
from stache_verify.tasks.attribute import attribute
from tests.attribution.support import vector

NAMES = {
    "gridworld1": "GridWorld-1",
    "gridworld2": "GridWorld-2",
    "frozenlake4x4": "FrozenLake-Paper",
    "taxi": "Taxi-v4",
}


@pytest.fixture
def solved_once(monkeypatch):
    """The reference asks for the same few merged models some thousand times."""
    known, resolve = {}, merging.resolve

    def remembered(model, merged, discount, tick):
        if merged.tobytes() not in known:
            known[merged.tobytes()] = resolve(model, merged, discount, tick)
        return known[merged.tobytes()]

    monkeypatch.setattr(merging, "resolve", remembered)
    first_model, models = BackgroundSurvey.model, []

    def model(*arguments):
        models[:] = models or [first_model(*arguments)]
        return models[0]

    monkeypatch.setattr(BackgroundSurvey, "model", model)


@pytest.mark.parametrize("key", NAMES)
def test_every_reference_value(shared, solved_once, key):
    reference = json.loads((shared / "cases" / "attribution.json").read_text())["reference"]["environments"][key]
    domain, count = load_domain(NAMES[key]), len(reference["actions"])
    assert (list(domain.action.labels), domain.discount) == (reference["actions"], reference["discount"])
    model = BackgroundSurvey(domain, None, QUICK_LOOK, no_limit).model(domain.dynamics, 10**6)
    assert len(model.states) == reference["weighted_states"]
    for terminal in reference["terminal_values"]:
        assert domain.terminal_value(np.array([terminal["state"]])) == terminal["value"]

    def valuation(state, on):
        survey = BackgroundSurvey(domain, state, QUICK_LOOK, no_limit)
        return merging.TaskValuation(Request(on=on, source="resolve"), survey)

    def close(values):
        return pytest.approx(np.array(values), abs=2e-6)

    for case in reference["cases"]:
        state, left = np.array(case["state"]), np.ones(count, bool)
        for action in case["ranking"]:
            assert best_action(valuation(state, "q").own_scores(), left) == action
            left[action] = False
        for on in case.keys() - {"state", "ranking"}:
            for coalition, values in case[on]["coalition_values"].items():
                seen = np.isin(range(len(state)), json.loads(f"[{coalition}]"))
                games = [game_of("vanilla", action, None, None, ~left) for action in range(count)]
                assert np.concatenate([valuation(state, on).worth(game)(seen[None]) for game in games]) == close(values)
            for baseline in ("zero", "mean"):
                given = {"domain": domain, "state": state, "source": "resolve", "on": on, "baseline": baseline}
                wanted = case[on][baseline]
                assert vector(attribute(**given)) == close(wanted["acd"])
                for a in range(count):
                    assert vector(attribute(**given, measure="vanilla", action=a)) == close(wanted["vanilla"][a])
                    assert vector(attribute(**given, measure="cd", against=a)) == close(wanted["cd"][a])


@pytest.mark.parametrize(
    ("name", "state", "action", "value", "states"),
    [
        ("GridWorld-1", "1,0", "right", 9, 9),
        ("GridWorld-1", "2,2", "right", 13, 9),
        ("GridWorld-2", "1,0", "right", 10, 6),
        ("GridWorld-2", "1,3", "up", 16, 6),
        ("FrozenLake-Paper", "0,0", "down", 4, 11),
    ],
)
def test_the_optimal_values_of_the_grids(name, state, action, value, states):
    result = attribute(None, name, state, source="resolve", measure="vanilla")
    assert (result.action, result.full_value, result.background_states) == (action, value, states)


def test_a_wall_is_on_the_map_and_is_no_state():
    terrain = load_domain("gridworld-2").grid_map(np.array([1, 0])).terrain
    assert sorted(square for square, kind in terrain.items() if kind == "wall") == [(0, 0), (0, 2), (1, 0), (1, 2)]
    with pytest.raises(InputError, match="not valid"):
        attribute(None, "GridWorld-2", "0,1", source="resolve")


@cache
def hidden_boards(side):
    """For each placement of the mines, what each square hides: its count, or None."""
    squares = list(itertools.product(range(side), repeat=2))
    return [
        [None if s in mines else sum(max(abs(s[0] - m[0]), abs(s[1] - m[1])) == 1 for m in mines) for s in squares]
        for mines in itertools.combinations(squares, 2)
    ]


@pytest.mark.parametrize("seed", range(20))
def test_minesweeper_has_the_odds_of_the_placements_that_fit(seed):
    random, dynamics = np.random.default_rng(seed), load_domain("Minesweeper").dynamics
    truth = hidden_boards(4)[random.integers(120)]
    opened = random.permutation([i for i in range(16) if truth[i] is not None])[: min(seed, 13)]
    board = tuple(truth[i] if i in opened else 3 for i in range(16))
    fitting = [hidden for hidden in hidden_boards(4) if all(hidden[i] == board[i] for i in opened)]
    wanted = Counter()
    for action, hidden in itertools.product(range(16), fitting):
        if action in opened or hidden[action] is None:
            wanted[action, board, -20, True] += 1 / len(fitting)
        else:
            wanted[action, (*board[:action], hidden[action], *board[action + 1 :]), 0, len(opened) == 13] += 1 / len(
                fitting
            )
    moves = dynamics.step(np.tile(board, (16, 1)), np.arange(16))
    outcomes = zip(moves.source, map(tuple, moves.successors), moves.reward, moves.terminated, strict=True)
    assert dict(zip(outcomes, moves.probability, strict=True)) == pytest.approx(wanted)


def test_minesweepers_listed_boards_are_those_that_play_reaches():
    domain = load_domain("Minesweeper", env_args={"size": 3})
    model = explore(domain.space, domain.dynamics, domain.dynamics.initial()[0], every_action(9), 10**6, no_limit)
    assert sorted(domain.space.rank(model.states)) == domain.dynamics.reachable_ranks().tolist()


def test_minesweepers_acd_is_over_the_unopened_squares():
    given = {"domain": "Minesweeper", "env_args": {"size": 3}, "state": "0,0,0,1,2,1,3,3,3", "source": "resolve"}
    given["groups"] = {"left": "r2c0", "middle": "r2c1", "rest": "*"}
    result = attribute(**given)
    cds = [vector(attribute(**given, measure="cd", against=rival)) for rival in ("open_r2c0", "open_r2c2")]
    assert (result.action, result.full_value) == ("open_r2c1", 20)
    assert vector(result) == pytest.approx(np.mean(cds, axis=0))


def test_pendulum_applies_its_torques_to_the_real_environment_and_has_no_model():
    domain = load_domain("Pendulum-v1")
    ours, real = domain.make_env(), gymnasium.make("Pendulum-v1")
    ours.reset(seed=0), real.reset(seed=0)
    for action, torque in enumerate(np.linspace(-2, 2, 11, dtype=np.float32)):
        assert ours.step(action)[0] == pytest.approx(real.step([torque])[0], abs=1e-6)
    with pytest.raises(InputError, match="continuous"):
        attribute(None, domain, "-0.707,-0.707,1", source="resolve")
