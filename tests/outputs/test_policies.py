"""Domains that name heads or controls, and how a policy's answers are read for them."""

import json

import numpy as np
import pytest
import torch

from stache_verify import Domain, Factor, batched, load_policy
from stache_verify.domains.description import describes, rebuild_domain
from stache_verify.runtime.errors import InputError, PolicyError

FACTORS = [Factor.numerical("x", -1, 1), Factor.numerical("y", -1, 1)]
HEADS = {"steer": ["left", "straight", "right"], "pedal": 2}
ROWS = np.array([[1, -1], [0, 1]], np.float32)


def bound(source, lowest=False, mask=None, **declared):
    domain = Domain(FACTORS, **declared)
    policy = load_policy(source, lowest=lowest, mask=mask)
    return policy.bind(domain.space, domain.returns, domain.encoders["vector"].spec)


def linear(rows):
    layer = torch.nn.Linear(2, len(rows), bias=False)
    layer.weight.data = torch.tensor(rows, dtype=torch.float32)
    return layer


@pytest.mark.parametrize("declared", [{"actions": HEADS}, {"controls": ["lift", "drag"]}])
def test_a_description_rebuilds_the_domain_even_with_its_keys_sorted(declared):
    domain = Domain(FACTORS, **declared)
    description = json.loads(json.dumps(domain.describe(), sort_keys=True))
    assert rebuild_domain(description).returns == domain.returns
    assert describes(Domain(FACTORS, actions=6), description) is not None


@pytest.mark.parametrize(
    ("declared", "says"),
    [
        ({"actions": 2, "controls": ["u"]}, "both"),
        ({"controls": "torque"}, "list of names"),
        ({"controls": []}, "from 1"),
        ({"controls": ["u", "u"]}, "same name"),
        ({"controls": ["x"]}, "name of a factor"),
        ({"actions": {"left wheel": 2}}, "plain name"),
        ({"actions": {"steer": "left"}}, "actions.steer"),
        ({"actions": {f"h{i}": 2 for i in range(40)}}, "combinations"),
    ],
)
def test_faulty_declarations_are_refused(declared, says):
    with pytest.raises(InputError, match=says):
        Domain(FACTORS, **declared)


@pytest.mark.parametrize(
    "source",
    [
        lambda o: ("right", 0) if o[0] > 0 else ("left", 1),
        lambda o: {"pedal": int(o[0] <= 0), "steer": "right" if o[0] > 0 else 0},
        lambda o: (np.array([2, 0] if o[0] > 0 else [0, 1]), None),
        batched(lambda o: {"steer": 2 * (o[:, 0] > 0), "pedal": o[:, 0] <= 0}),
        linear([[0, 1], [0, 0], [1, 0], [0, 0], [0, 1]]),
    ],
)
def test_every_form_of_answer_for_heads_gives_the_row_major_code(source):
    assert bound(source, actions=HEADS).evaluate(ROWS).actions.tolist() == [4, 1]


def test_one_logit_for_each_binary_head_and_zero_gives_action_zero():
    policy = bound(linear([[1, 0], [0, 1]]), actions={"a": 2, "b": 2})
    output = policy.evaluate(ROWS)
    assert output.actions.tolist() == [2, 1]
    assert (policy.network.values(ROWS)[policy.network.output] == output.scores).all()


@pytest.mark.parametrize("source", [lambda o: o[0] - o[1], lambda o: {"u": o[0] - o[1]}, linear([[1, -1]])])
def test_one_number_is_a_control_where_the_domain_says_so(source):
    assert bound(source, controls=["u"]).evaluate(ROWS).controls.tolist() == [[2], [-1]]


def test_lowest_takes_the_first_minimum_among_the_allowed():
    costs = linear([[0, 0], [0, 1], [0, 1]])
    assert bound(costs, lowest=True).evaluate(ROWS).actions.tolist() == [1, 0]
    assert bound(costs, lowest=True, mask=lambda o: [1, 0, 1]).evaluate(ROWS).actions.tolist() == [2, 0]
    assert bound(costs, lowest=True).sha256 != bound(costs).sha256


@pytest.mark.parametrize(
    ("source", "options", "says"),
    [
        (linear([[1, 0]] * 3), {"controls": ["u"]}, "has 3 controls, but the domain has 1 control"),
        (linear([[1, 0]] * 4), {"actions": HEADS}, "5 scores joined"),
        (lambda o: [0, 2], {"actions": HEADS}, "action 2 for the head pedal"),
        (lambda o: 1, {"lowest": True}, "only its action"),
        (lambda o: 0.5, {"actions": 2}, "controls = "),
    ],
)
def test_answers_that_do_not_fit_are_refused(source, options, says):
    with pytest.raises(PolicyError, match=says):
        bound(source, **options).evaluate(ROWS)
