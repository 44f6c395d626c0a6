from unittest.mock import patch

import numpy as np
import pytest

from stache_verify import Domain, Factor, audit, batched

LINE = [Factor.numerical("x", 0, 5)]


def test_dynamics_give_visits_and_the_return_lost():
    def step(state, action):
        """Two steps to the goal, with a pit beside the second."""
        if action in (1, "jump"):
            return state, -10.0 * state["x"], True
        return {"x": min(state["x"] + 1, 5)}, float(state["x"] == 1), state["x"] == 1

    domain = Domain(LINE, actions=["walk", "jump"], dynamics=step, initial={"x": 0}, discount=0.5)
    result = audit(np.array([0, 0, 1, 1, 1, 1]), domain)
    assert (result.visits_from, result.cost_from) == ("dynamics", "dynamics")
    walking, jumping = result.brittle
    found = [(state.state["x"], state.radius, state.visits, state.cost, state.risk) for state in walking.worst]
    assert found == [(1, 1, 1, 11, 11), (0, 2, 1, 0.5, 0.125)]
    assert (walking.risk, walking.size, jumping.visits, jumping.risk) == (11.125, 2, 0, 0)


def test_without_dynamics_the_costliest_nearest_flip_counts():
    scores = np.array([[0, 9, 0], [5, 4, 1], [0, 0, 1], [0, 0, 2], [0, 0, 3], [0, 0, 4]], float)
    result = audit(scores, Domain(LINE, actions=3), states=[[1], [1], [3], [2], [2], [2]])
    first, second = result.brittle
    assert (first.worst[0].counterfactual.action, first.worst[0].cost, first.risk) == (2, 4, 8)
    assert [(state.state["x"], state.risk) for state in second.worst] == [(2, 3), (3, 0.5)]


def test_without_scores_visits_decide():
    result = audit(lambda x: int(x[0]) % 2, Domain(LINE, actions=2), states=[[1], [4], [4]])
    assert result.cost_from is None
    assert [(region.worst[0].state["x"], region.worst[0].cost) for region in result.brittle] == [(4, None), (1, None)]


def test_of_too_many_states_the_nearest_to_a_flip_are_ranked():
    domain = Domain([Factor.numerical("x", 0, 99), Factor.numerical("y", 0, 9)], actions=2)
    with patch("stache_verify.tasks.audit.ranking.RANKED_STATES", 30):
        result = audit(batched(lambda x: (x[:, 0] >= 50).astype(int)), domain)
    assert result.context.table.radii[result.context.table.ranked].tolist() == [1] * 20 + [2] * 10


def test_faulty_dynamics_do_not_cost_the_audit(caplog):
    domain = Domain(LINE, actions=2, dynamics=lambda state, action: {"x": state["x"] + 1}, initial={"x": 0})
    result = audit(np.array([0, 0, 0, 1, 1, 1]), domain)
    assert (result.status, result.visits_from, result.regions) == ("proved", "uniform", 2)
    assert "does without the dynamics" in caplog.text


def test_reachable_states_end_before_a_terminal_one():
    policy = np.full(48, 1)
    policy[36], policy[35] = 0, 2
    result = audit(policy, "CliffWalking-v1", over="reachable")
    assert result.states == 13
    assert result.context.table.visits.tolist() == pytest.approx([1] * 13)
    assert result.brittle[0].worst[0].cost > 99  # a step off the cliff
    assert (result.context.action_map.radii > 0).sum() == 13
