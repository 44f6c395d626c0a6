"""The checker says no: to each small change of each kind of certificate, and to forgeries made with care."""

import copy
from dataclasses import replace
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify.checker.adapter import own_world
from stache_verify.claims.property import load_properties
from stache_verify.kernel import Rejected
from stache_verify.kernel.kinds.proof import confirm_proof
from stache_verify.tasks.check.task import check
from stache_verify.tasks.common.inputs import prepare
from stache_verify.tasks.prove import prove, prove_properties
from tests.prove.reference import Reference
from tests.prove.systems import ACTIONS, first, line, random_condition, random_noise, ruin, systems


def _ledge(x, action):
    """Going on leads to 4, perhaps by a fall to 5; waiting stays put."""
    if action == "wait":
        return [(1, x, False)]
    return [(0.25, 5, True), (0.25, 0, False), (0.5, 2, False)] if x == 1 else [(1, x + 1, x == 3)]


def waits_at_the_goal(observation):
    return int(observation[0] == 4)


LEDGE = line(5, _ledge, 0, ("go", "wait"))
KINDS = {
    "always, proved": ({"always": "action == 'go'", "when": "x < 4", "over": "reachable"}, "proved"),
    "always, vacuous": ({"always": "x == 0", "when": "action == 'wait'", "over": "reachable"}, "proved"),
    "always, violated": ({"always": "x != 5", "over": "reachable"}, "violated"),
    "always, misread": ({"always": "action == 'go'", "over": "reachable", "noise": 1}, "violated"),
    "ranking": ({"eventually": "x == 1", "within": 1}, "proved"),
    "too slow": ({"eventually": "x == 1", "within": 0}, "violated"),
    "ends first": ({"eventually": "x == 4"}, "violated"),
    "loop": ({"eventually": "x >= 4"}, "violated"),
    "lower vector": ({"eventually": "x == 4", "at_least": 0.6}, "proved"),
    "upper vector": ({"eventually": "x == 4", "at_least": 0.7}, "violated"),
    "exact vector": ({"eventually": "x == 4", "at_least": "2/3"}, "proved"),
    "one": ({"eventually": "x >= 4", "at_least": 1}, "proved"),
    "zero": ({"eventually": "x == 4", "at_least": 0.1, "noise": 1}, "violated"),
    "rounds": ({"eventually": "x == 4", "at_least": 0.6, "within": 6}, "proved"),
}
# Another value here can be as good a proof of the same claim.
SLACK = {"numerators", "denominator", "distance", "count"}


def mutations(value, path=()):
    """(path, another value) for every place in some JSON."""
    yield from ((path, other) for other in (None, "x", [], {}, True, -2, 0.5) if repr(other) != repr(value))
    if isinstance(value, dict):
        yield from ((path, {k: v for k, v in value.items() if k != key}) for key in value)
        yield path, value | {"extra": 1}
        yield from (found for key in value for found in mutations(value[key], (*path, key)))
    elif isinstance(value, list) and value:
        yield from ((path, other) for other in (value[1:], value[:-1], [*value, value[-1]]))
        yield from (found for i in range(len(value)) for found in mutations(value[i], (*path, i)))
    elif isinstance(value, bool):
        yield path, not value
    elif isinstance(value, int | float):
        yield from ((path, value + sign * (1 if isinstance(value, int) else 1e-7)) for sign in (1, -1))
    elif value is None:
        yield from ((path, other) for other in (0, 1, False, {"x": 3}))
    else:
        yield from ((path, word) for word in ("proved", "violated", "unknown", "go", "wait") if word != value)


def changed(data, path, value):
    data = copy.deepcopy(data)
    place = data
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    return data


def accepts(subject, certificate):
    try:
        confirm_proof(own_world(subject), certificate["claim"], certificate["proof"])
    except Rejected:
        return False
    return True


def certified(domain, policy, prop):
    subject = prepare([policy], domain, {})
    return subject, prove_properties(subject, load_properties(prop | {"name": "p"})).certificate


@pytest.mark.parametrize("kind", KINDS)
def test_every_change_to_a_verdict_or_its_proof_is_rejected(kind):
    prop, status = KINDS[kind]
    subject, certificate = certified(LEDGE, waits_at_the_goal, prop)
    assert certificate["claim"]["status"] == status and accepts(subject, certificate)
    parts = {key: certificate[key] for key in ("claim", "proof")}
    tried = [(path, value) for path, value in mutations(parts) if len(path) > 1 and path[1] != "spec"]
    accepted = [(path, value) for path, value in tried if accepts(subject, changed(parts, path, value))]
    assert len(tried) > 200
    assert [(path, value) for path, value in accepted if not still_true(kind, path, value)] == []


@pytest.mark.parametrize(("noise", "status"), [(0, "proved"), (1, "violated")])
def test_every_change_to_a_verdict_over_valid_states_is_rejected(noise, status):
    subject, certificate = certified(
        LEDGE, waits_at_the_goal, {"always": "action == 'go'", "when": "x < 4", "noise": noise}
    )
    assert certificate["claim"]["status"] == status and accepts(subject, certificate)
    tried = mutations(certificate["claim"]["properties"], ("claim", "properties"))
    for path, value in tried:
        weaker = value is None and path[-1] in ("violations", "vacuous")
        assert weaker or check(changed(certificate, path, value), waits_at_the_goal, LEDGE).status == "rejected"


def still_true(kind, path, value):
    if path[0] == "proof":
        return type(value) is int and not SLACK.isdisjoint(path)
    # Without noise a step has no misreading, and `seen` cannot change. With it, x may be misread in other ways.
    return kind == "always, misread" and path[-1] == "seen" and path[-2] == 2 and value == {"x": 3}


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("always, proved", "always", "action == 'wait'"),
        ("always, proved", "noise", 1),
        ("always, vacuous", "when", "x == 0"),
        ("always, misread", "noise", 0),
        ("always, misread", "freeze", ["x"]),
        ("ranking", "within", 0),
        ("ranking", "eventually", "x == 2"),
        ("too slow", "within", 1),
        ("lower vector", "at_least", "0.7"),
        ("lower vector", "within", 5),
        ("lower vector", "noise", 1),
        ("upper vector", "at_least", "0.6"),
        ("exact vector", "at_least", "0.6666666666666666666666666666667"),
        ("one", "at_least", None),
        ("one", "within", 1000),
        ("rounds", "within", 5),
        ("rounds", "within", 8),
        ("rounds", "eventually", "nowhere"),
    ],
)
def test_a_proof_does_not_pass_for_another_property(kind, key, value):
    _, certificate = certified(LEDGE, waits_at_the_goal, KINDS[kind][0])
    assert check(certificate, waits_at_the_goal, LEDGE).status == "accepted"
    assert check(changed(certificate, ("claim", "spec", 0, key), value), waits_at_the_goal, LEDGE).status == "rejected"


def test_a_vector_of_ones_does_not_pass_where_the_policy_loops():
    trap = line(2, lambda x, _: [(0.5, 1, False), (0.5, 2, True)] if x == 0 else [(1, x, False)], 0)
    subject, certificate = certified(trap, first, {"eventually": "x == 2", "at_least": 0.9})
    claim, proof = certificate["claim"], certificate["proof"]["parts"][0]["proofs"][0]
    claim["status"] = claim["properties"][0]["status"] = "proved"
    proof["lower"] = proof["upper"] = {"denominator": 1, "numerators": [1, 1, 1]}
    with pytest.raises(Rejected, match="x=1 may never reach the goal"):
        confirm_proof(own_world(subject), claim, certificate["proof"])
    proof["hope"] = [1, 2, 0]
    with pytest.raises(Rejected, match="x=1 has a wrong rank"):
        confirm_proof(own_world(subject), claim, certificate["proof"])


@pytest.mark.parametrize(("numerator", "fault"), [(3, "too high a lower bound"), (1, "too low an upper bound")])
def test_a_vector_must_meet_its_inequality(numerator, fault):
    subject, certificate = certified(ruin(2, 1), first, {"eventually": "x == 2", "at_least": 0.5})
    proof = certificate["proof"]["parts"][0]["proofs"][0]
    proof["lower"] = proof["upper"] = {"denominator": 4, "numerators": [numerator, 0, 4]}
    with pytest.raises(Rejected, match=fault):
        confirm_proof(own_world(subject), certificate["claim"], certificate["proof"])


def test_a_witness_with_a_detour_is_rejected():
    subject, certificate = certified(LEDGE, waits_at_the_goal, KINDS["always, violated"][0])
    trace = certificate["claim"]["properties"][0]["witness"]["trace"]
    trace[:0] = trace[:2]
    with pytest.raises(Rejected, match="a trace of 2 steps"):
        confirm_proof(own_world(subject), certificate["claim"], certificate["proof"])


def test_an_island_cannot_be_added_to_hide_vacuity():
    stay = line(1, lambda x, _: [(1, x, False)], 0)
    subject, certificate = certified(stay, first, {"always": "True", "when": "x == 1", "over": "reachable"})
    certificate["claim"]["properties"][0]["vacuous"] = False
    for depth in (0, 1):
        certificate["proof"]["parts"][0]["reachable"] |= {"acting": [0, 2], "depth": [0, depth]}
        with pytest.raises(Rejected, match="x=1 is not reachable"):
            confirm_proof(own_world(subject), certificate["claim"], certificate["proof"])


def test_a_certificate_is_about_its_own_spec():
    spec = [KINDS["ranking"][0] | {"name": "p"}]
    proof = prove(waits_at_the_goal, LEDGE, spec)
    assert check(proof, waits_at_the_goal, LEDGE, spec=spec).proved
    assert check(proof, waits_at_the_goal, LEDGE, spec=[spec[0] | {"within": 2}]).status == "rejected"


@settings(max_examples=settings.default.max_examples // 2)
@given(systems(), st.randoms(use_true_random=True))
def test_a_certificate_passes_for_a_changed_system_only_if_it_is_still_true(system, random):
    goal = {"eventually": random_condition(random, system, 0.3)} | random.choice(({}, {"within": 3}))
    safe = {"always": random_condition(random, system, 0.85), "over": "reachable"}
    prop = random.choice((safe, goal, goal | {"at_least": Fraction(1, 2)})) | random_noise(random, system)
    _, certificate = certified(system.domain(), system.policy(), prop)
    verdict = certificate["claim"]["properties"][0]
    for state in random.sample(system.valid, min(4, len(system.valid))):
        other = replace(system, choice=system.choice | {state: random.choice(ACTIONS)})
        if accepts(prepare([other.policy()], other.domain(), {}), certificate):
            truth = Reference(other, prop)
            if "at_least" in prop:
                assert verdict["probability"] == pytest.approx(float(truth.probability()), abs=1e-9)
                assert (verdict["status"] == "proved") == (truth.probability() >= prop["at_least"])
            else:
                assert verdict["violations"] == (truth.always()[0] if "always" in prop else truth.failing_starts())
