"""Each source against its definition, worked out in plain Python."""

from collections import Counter
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify.domains.domain import Domain
from stache_verify.space.factor import Factor
from stache_verify.tasks.attribute import attribute
from tests.attribution.support import make_task, shapley, tasks, vector

games = st.fixed_dictionaries(
    {
        "measure": st.sampled_from(["vanilla", "cd", "acd"]),
        "on": st.sampled_from(["q", "v"]),
        "baseline": st.sampled_from(["mean", "zero"]),
    }
)


def seen(state, coalition):
    return tuple(state[i] for i in sorted(coalition))


def expected(task, game, on_q, on_v):
    """`on_q(C, a)` and `on_v(C, successor, terminated)` are the source's values. CD is against action 0."""
    best = task.best(task.state)

    def score(coalition, action):
        if game["on"] == "q":
            return on_q(coalition, action)
        return sum(p * on_v(coalition, t, end) for p, t, _, end in task.moves[task.state, action])

    def worth(coalition):
        if not coalition and game["baseline"] == "zero":
            return 0
        rivals = {"vanilla": [], "cd": [0], "acd": [a for a in range(task.actions) if a != best]}[game["measure"]]
        return score(coalition, best) - sum(score(coalition, a) / len(rivals) for a in rivals)

    return pytest.approx(shapley(worth, len(task.sizes)), abs=1e-9)


def computed(task, game, **more):
    against = 0 if game["measure"] == "cd" else None
    return vector(attribute(task.policy, task.domain(), task.state, against=against, **game, **more))


def averaged(task, game, weights, conditional):
    terminal = task.terminal()

    def value(state):
        return task.u[state] if state in terminal else max(task.q[state])

    def mean(score, state, own, coalition):
        if len(coalition) == len(state):
            return own
        kept = [(y, w) for y, w in weights.items() if conditional and seen(y, coalition) == seen(state, coalition)]
        if not kept:
            mixes = [(tuple((state if i in coalition else b)[i] for i in range(len(b))), w) for b, w in weights.items()]
            kept = [(y, w) for y, w in mixes if y in task.states]
        return sum(w * score(y) for y, w in kept) / sum(w for _, w in kept) if kept else own

    return expected(
        task,
        game,
        lambda coalition, a: mean(lambda y: task.q[y][a], task.state, task.q[task.state][a], coalition),
        lambda coalition, t, end: mean(value, t, task.u[t] if end else value(t), coalition),
    )


@given(tasks(), games, st.sampled_from([None, "reachable", "valid"]))
def test_interventional(task, game, background):
    weights = dict.fromkeys(task.states if background == "valid" else task.reachable(), 1)
    assert computed(task, game, background=background) == averaged(task, game, weights, False)


@given(tasks(), games, st.booleans(), st.data())
def test_a_log_weighs_states_by_their_rows(task, game, conditional, data):
    rows = data.draw(st.lists(st.sampled_from(task.states), min_size=1, max_size=6))
    found = computed(task, game, background=np.array(rows), source="conditional" if conditional else "interventional")
    assert found == averaged(task, game, Counter(rows), conditional)


@given(tasks(), games)
@settings(max_examples=30)
def test_conditional_on_the_policys_visits(task, game):
    now, visits = {start: 1 / len(task.starts) for start in task.starts}, Counter()
    for _ in range(1000):
        visits.update(now)
        later = Counter()
        for state, share in now.items():
            for p, successor, _, end in task.moves[state, task.best(state)]:
                if not end and share > 1e-20:
                    later[successor] += share * p
        now = later
    assert computed(task, game, source="conditional") == averaged(task, game, visits, True)


@given(tasks(), games)
@settings(max_examples=40)
def test_resolve(task, game):
    acting, terminal = task.reachable(), task.terminal()

    @cache
    def solved(coalition):
        merged = {z: [s for s in acting if seen(s, coalition) == z] for z in {seen(s, coalition) for s in acting}}
        q = dict.fromkeys(merged, (0,))

        def backup(s, a):
            return sum(p * (r + (0 if end else max(q[seen(t, coalition)]) / 2)) for p, t, r, end in task.moves[s, a])

        for _ in range(45):
            q = {
                z: [sum(backup(s, a) for s in alike) / len(alike) for a in range(task.actions)]
                for z, alike in merged.items()
            }
        return q

    def on_v(coalition, t, end):
        if end and len(coalition) == len(t):
            return task.u[t]
        if seen(t, coalition) in solved(coalition):
            return max(solved(coalition)[seen(t, coalition)])
        return np.mean([task.u[y] for y in terminal if seen(y, coalition) == seen(t, coalition)])

    wanted = expected(task, game, lambda coalition, a: solved(coalition)[seen(task.state, coalition)][a], on_v)
    assert computed(task, game, source="resolve") == wanted


@pytest.mark.parametrize("on", ["q", "v"])
@pytest.mark.parametrize("name", ["GridWorld-2", "random"])
def test_retrain_approaches_resolve(name, on):
    task = make_task((3, 3), 3, False, 1)
    given = {"domain": task.domain(), "state": task.state} if name == "random" else {"domain": name, "state": "1,2"}
    given |= {"on": on, "measure": "vanilla", "action": 0}
    solved = vector(attribute(source="resolve", **given))
    short, long = (abs(vector(attribute(source="retrain", sweeps=n, **given)) - solved).max() for n in (10, 2500))
    assert long < 0.15
    assert long < short


@given(tasks())
@settings(max_examples=20)
def test_the_indicator_is_a_score_of_one_for_the_action_taken(task):
    def acting(observation):
        return int(np.argmax(task.policy(observation)))

    result = attribute(acting, task.domain(), task.state, indicator=True)
    scored = attribute(lambda observation: np.eye(task.actions)[acting(observation)], task.domain(), task.state)
    assert result.scores == "indicator of the action"
    assert vector(result) == pytest.approx(vector(scored), abs=1e-9)


def test_a_group_plays_as_one():
    task = make_task((2, 3, 2), 2, False, 0)
    groups = {"ends": ["x0", "X2"], "rest": "*"}
    result = attribute(task.policy, task.domain(), task.state, measure="vanilla", background="valid", groups=groups)

    def worth(players):
        kept = {i for player in players for i in ((0, 2), (1,))[player]}
        alike = [y for y in task.states if seen(y, kept) == seen(task.state, kept)]
        return np.mean([task.q[y][task.best(task.state)] for y in alike])

    assert result.groups == {"ends": ("x0", "x2"), "rest": ("x1",)}
    assert result.values == pytest.approx(dict(zip(groups, shapley(worth, 2), strict=True)))


def test_conditional_matches_real_factors_by_bins_and_credits_a_correlated_input():
    domain = Domain([Factor.numerical(name, 0, 1, 0.01) for name in "xy"], actions=2)
    log = [{"x": 0.01, "y": 0.02}, {"x": 0.95, "y": 0.96}, {"x": 7, "y": 0}]
    given = {"measure": "vanilla", "source": "conditional", "background": log}
    binned = attribute(lambda o: [o[0], 0], domain, [0.95, 0.93], **given)
    assert binned.values == pytest.approx({"x": 0.235, "y": 0.235})
    assert "1 of the 3 states of the log are outside" in binned.notes[0]
    exact = attribute(lambda o: [o[0], 0], domain, [0.95, 0.93], bins=101, **given)
    assert exact.values == pytest.approx({"x": 0.47, "y": 0})
    assert "No background state matches for 1 coalition," in exact.notes[1]


def test_conditional_runs_the_environment_where_there_is_no_model(monkeypatch):
    monkeypatch.setattr("stache_verify.attribution.visits.ROLLOUT_STEPS", 400)
    seen_rows = []

    def policy(observation):
        seen_rows.append(observation.copy())
        return np.arange(11) * observation[2]

    result = attribute(policy, "Pendulum-v1", "-0.707,-0.707,1", source="conditional", measure="vanilla")
    spins = [row[2] for row in seen_rows if abs(np.hypot(*row[:2]) - 1) < 1e-6 and row[0] != round(row[0], 3)]
    assert (result.background, len(spins)) == ("rollouts", 400)
    assert result.empty_value == pytest.approx(10 * np.mean(spins), abs=0.05)


def test_on_v_the_critic_gives_the_values():
    import torch
    from stable_baselines3 import PPO

    from stache_verify.domains.load import load_domain

    model = PPO("MlpPolicy", load_domain("FrozenLake-Paper").make_env(), seed=0, device="cpu")
    result = attribute(model, "FrozenLake-Paper", "0,0", on="v", measure="vanilla", action="right")
    assert result.scores == "the critic's values"
    assert result.full_value == pytest.approx(model.policy.predict_values(torch.tensor([1])).item(), abs=1e-6)


def test_acd_leaves_out_the_actions_that_a_mask_bars():
    domain = Domain([Factor.numerical("x", 0, 2)], actions=3)
    result = attribute(lambda o: [o[0], 0, 100 * o[0]], domain, [2], mask=lambda o: [True, True, False])
    assert (result.action, result.values) == (0, {"x": 1})
