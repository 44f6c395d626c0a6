"""On random systems, `prove` agrees with plain enumeration and with Storm, and `check` accepts its certificates."""

import json
from fractions import Fraction
from importlib.util import find_spec

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from stache_verify.tasks.check.task import check
from stache_verify.tasks.prove import prove
from tests.prove.reference import Reference
from tests.prove.systems import random_condition, random_noise, systems

randoms = st.randoms(use_true_random=True)
few = settings(max_examples=settings.default.max_examples // 2, phases=[Phase.generate])  # a seed does not shrink


def proved_and_checked(system, props):
    domain, named = system.domain(), [prop | {"name": f"p{i}"} for i, prop in enumerate(props)]
    proof = prove(system.policy(), domain, named)
    checked = check(json.loads(json.dumps(proof.certificate)), system.policy(), domain, spec=named)
    assert checked.status == "accepted", checked.reason
    assert checked.proved == (proof.status == "proved")
    return zip((Reference(system, prop) for prop in props), proof.properties, strict=True)


def walked(reference, witness):
    """The (node, action) of each step, once the trace has been replayed on the system's own tables."""
    system, trace = reference.system, witness.trace
    nodes = [(tuple(step.state.values()), step.action is None) for step in trace]
    assert nodes[0][0] in system.initial and nodes[-1][1] == witness.terminated
    following = nodes[1:] + ([] if witness.loop is None else [nodes[witness.loop]])
    for (state, _), step, after in zip(nodes, trace, following, strict=False):
        assert after in system.table[state, step.action]
    for (state, ended), step in zip(nodes, trace, strict=True):
        seen = tuple((step.seen or step.state).values())
        assert ended or (reference.may_see(state, seen) and system.choice[seen] == step.action)
    return [(node, step.action) for node, step in zip(nodes, trace, strict=True)]


@pytest.mark.parametrize("over", ["reachable", "valid"])
@few
@given(system=systems(), random=randoms)
def test_always(over, system, random):
    props = [
        {"always": random_condition(random, system, 0.85), "over": over}
        | random.choice(({}, {"when": random_condition(random, system, 0.4)}))
        | random_noise(random, system)
        for _ in range(3 if over == "reachable" else 1)
    ]
    for reference, verdict in proved_and_checked(system, props):
        violations, vacuous, shortest = reference.always()
        assert (verdict.violations, verdict.vacuous) == (violations, vacuous)
        assert verdict.status == ("violated" if violations else "proved")
        if violations and over == "reachable":
            steps = walked(reference, verdict.witness)
            assert len(steps) - 1 == shortest
            assert reference.holds(0, *steps[-1]) and not reference.holds(1, *steps[-1])


@few
@given(systems(), randoms)
def test_eventually(system, random):
    props = [
        {"eventually": random_condition(random, system, random.choice((0.1, 0.5)))}
        | random.choice(({}, {"within": random.randint(0, 5)}))
        | random_noise(random, system)
        for _ in range(3)
    ]
    for reference, verdict in proved_and_checked(system, props):
        assert verdict.violations == reference.failing_starts()
        assert verdict.status == ("violated" if verdict.violations else "proved")
        if verdict.violations:
            steps = walked(reference, verdict.witness)
            assert len(steps) == reference.shortest_failure()
            assert not any(reference.holds(1, *step) for step in steps)


def chance_property(random, system):
    within = random.choice(({}, {}, {"within": random.randint(0, 8)}))
    return {"eventually": random_condition(random, system, 0.2)} | within | random_noise(random, system)


@few
@given(systems(chancy=True), randoms)
def test_at_least_is_decided_exactly_at_and_beside_the_probability(system, random):
    prop = chance_property(random, system)
    truth, hair = Reference(system, prop).probability(), Fraction(1, 10**40)
    thresholds = [p for p in (0, truth - hair, truth, truth + hair, 1) if 0 <= p <= 1]
    for reference, verdict in proved_and_checked(system, [prop | {"at_least": p} for p in thresholds]):
        assert verdict.status == ("proved" if truth >= reference.prop["at_least"] else "violated")
        assert verdict.probability == pytest.approx(float(truth), abs=1e-9)
        assert (verdict.probability in (0, 1)) == (truth in (0, 1))


@pytest.mark.skipif(find_spec("stormpy") is None, reason="stormpy is not installed")
@few
@given(system=systems(chancy=True), random=randoms)
def test_probabilities_agree_with_storm(tmp_path, system, random):
    props = [chance_property(random, system) | {"at_least": 0.5} for _ in range(2)]
    for reference, verdict in proved_and_checked(system, props):
        assert verdict.probability == pytest.approx(by_storm(reference, tmp_path / "model.prism"), abs=1e-6)


def by_storm(reference, path):
    """One extra step draws the initial state, and a choice that meets the goal takes another to get there."""
    import stormpy

    index = {node: i for i, node in enumerate(reference.depth)}
    start, goal = len(index), len(index) + 1
    rows = [(start, {index[state, False]: p for state, p in reference.system.initial.items()}), (goal, {goal: 1})]
    for node, i in index.items():
        for action, outcomes in reference.rows(node).items():
            row = {index[after]: p for after, p in outcomes.items()} or {i: 1}
            rows.append((i, {goal: 1} if reference.holds(1, node, action) else row))
    commands = (f"[] s={i} -> " + " + ".join(f"{p}:(s'={j})" for j, p in row.items()) + ";" for i, row in rows)
    path.write_text("\n".join(["mdp", "module loop", f"s: [0..{goal}] init {start};", *commands, "endmodule"]))
    program = stormpy.parse_prism_program(str(path))
    bound = f"<={reference.prop['within'] + 2}" if "within" in reference.prop else ""
    query = stormpy.parse_properties(f"Pmin=? [F{bound} s={goal}]", program)
    model = stormpy.build_model(program, query)
    result = stormpy.model_checking(model, query[0], environment=stormpy.environments.exact())
    return float(result[model.initial_states[0]])
