"""One result of each kind. Tables and functions stand in for networks, so that nothing imports torch."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import stache_verify as sv
from stache_verify import Domain, Factor
from tests.report.support import ODD, taxi_table


def odd_domain():
    def step(state, action):
        return {**state, ODD: min(state[ODD] + 1, 3)}, 1.0, state[ODD] >= 2

    factors = [
        Factor.numerical(ODD, 0, 3),
        Factor.categorical("kind", [ODD, "$x_\x01$"]),
        Factor.cyclic("day", [*"abc"]),
    ]
    initial = {ODD: 0, "kind": ODD, "day": "a"}
    return Domain(factors, actions=[ODD, "stop"], name=ODD, dynamics=step, initial=initial, assumptions=[ODD])


def odd_policy(limit):
    return lambda observation: np.array([limit - observation[0] - 2 * observation[1], 0.0])


@pytest.fixture(scope="session")
def results(tmp_path_factory):
    """A function from a name in `support.NAMES` to its result."""
    folder = tmp_path_factory.mktemp("report")

    def spec(*properties):
        (path := folder / "spec.toml").write_text("".join(f"[[property]]\n{text}\n" for text in properties))
        return path

    def odd_spec():
        return spec(f"name = '{ODD}'\nalways = \"action != 'stop'\"\nover = 'reachable'")

    def lake():
        down_then_right = np.array([1, 1, 1, 1, 1, 1, 1, 1, 2, 1, 1, 1, 2, 2, 2, 2])
        domain = sv.load_domain("FrozenLake-v1", env_args={"is_slippery": False})
        safe = "always = 'not hole'\nover = 'reachable'"
        vacuous = "name = 'never'\nwhen = 'row > 9'\nalways = 'hole'"
        return sv.prove(
            down_then_right, domain, spec(f"name = 'safe'\n{safe}", f"name = 'noisy'\n{safe}\nnoise = 1", vacuous)
        )

    def unknown():
        domain = Domain([Factor.numerical(name, 0, 40) for name in "abc"], actions=2)
        return sv.explain(lambda o: int(o.sum() > 100), domain, [20, 20, 20], max_queries=300)

    def reals():
        proof = made("odd proof")
        left = {"status": type(proof.status).UNKNOWN, "witness": None, "reason": "the time ran out"}
        verdict = replace(proof.properties[0], **left, proved_share=0.9999999, undecided=({ODD: [0.25, 0.5]},))
        return replace(proof, status=verdict.status, properties=(verdict,))

    def tolerance():
        from stache_verify.results.tolerance import Tolerance

        explained, flip = made("odd explanation"), {"state": {ODD: 0.75}, "action": "stop"}
        box = {ODD: (0.25000001, 0.74999999)}
        claim = (explained.status, {ODD: 0.5}, ODD, {ODD: 0.1}, 2.4999999, 2.5, box, False, flip)
        return Tolerance(*claim, None, (), {}, explained.context)

    def audit_of_log():
        (log := folder / "log.csv").write_text("row,col,action\n0,0,left\n1,0,up\n")
        return sv.audit(np.zeros(16, int), "FrozenLake-v1", states=log)

    start = [0, ODD, "a"]
    makers = {
        "taxi": lambda: sv.explain(taxi_table(0), "Taxi-v4", "0,1,2,1"),
        "taxi audit": lambda: sv.audit(taxi_table(0), "Taxi-v4"),
        "taxi diff": lambda: sv.diff(taxi_table(0), taxi_table(1), "Taxi-v4"),
        "taxi series": lambda: sv.diff(*map(taxi_table, range(3)), domain="Taxi-v4", state="0,1,2,1"),
        "taxi tube": lambda: sv.tube(taxi_table(0), "Taxi-v4", "0,1,2,1", steps=3),
        "lake proof": lake,
        "lake log": audit_of_log,
        "unknown": unknown,
        "odd explanation": lambda: sv.explain(odd_policy(1.5), odd_domain(), start),
        "odd attribution": lambda: sv.attribute(odd_policy(1.5), odd_domain(), start),
        "odd proof": lambda: sv.prove(odd_policy(1.5), odd_domain(), odd_spec()),
        "odd reals": reals,
        "odd tolerance": tolerance,
        "odd tube": lambda: sv.tube(odd_policy(1.5), odd_domain(), start),
        "odd audit": lambda: sv.audit(odd_policy(1.5), odd_domain()),
        "odd diff": lambda: sv.diff(odd_policy(3.5), odd_policy(1.5), odd_domain(), spec=odd_spec()),
    }
    made = cache(lambda name: makers[name]())
    return made
