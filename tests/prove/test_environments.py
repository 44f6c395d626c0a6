"""Witnesses of the deterministic built-ins replay in the real environments."""

from contextlib import closing

import numpy as np
import pytest

from stache_verify.domains.load import load_domain
from stache_verify.space.typed import parse_state
from stache_verify.tasks.check.task import check
from stache_verify.tasks.prove import prove

CASES = {
    "Taxi-v4": ({}, "passenger != 'taxi'", "passenger == destination"),
    "CliffWalking-v1": ({}, "col < 4", "row == 3 and col == 11"),
    "FrozenLake8x8-v1": ({"is_slippery": False}, "not hole", "goal"),
    "MiniGrid-LavaGapS5-v0": ({}, "not lava", "goal"),
    "MiniGrid-DoorKey-5x5-v0": ({}, "not carrying", "goal"),
}


@pytest.mark.parametrize("name", CASES)
def test_witnesses_replay(name):
    arguments, safe, goal = CASES[name]
    domain = load_domain(name, env_args=arguments)
    table = np.random.default_rng(1).integers(min(domain.action.size, 5), size=domain.space.size)
    spec = [
        {"name": "safe", "always": safe, "over": "reachable", "noise": 2},
        {"name": "live", "eventually": goal},
        {"name": "live under noise", "eventually": goal, "noise": 1, "within": 6},
    ]
    proof = prove(table, domain, spec)
    assert check(proof, table).status == "accepted"
    for verdict in proof.properties:
        assert verdict.status == "violated"
        replay(domain, table, verdict.witness)


def replay(domain, table, witness):
    space, trace = domain.space, witness.trace
    with closing(domain.make_env()) as env:
        starts = (space.state(domain.state_of(env, env.reset(seed=seed)[0])) for seed in range(20_000))
        assert trace[0].state in starts  # and the environment is left there
        for step, after in zip(
            trace, [*trace[1:], *([] if witness.loop is None else [trace[witness.loop]])], strict=False
        ):
            action = int(table[space.rank(parse_state(space, step.seen or step.state))])
            observation, _, terminated, _, _ = env.step(action)
            assert domain.action.value(action) == step.action
            assert space.state(domain.state_of(env, observation)) == after.state
            assert terminated == (after.action is None)
