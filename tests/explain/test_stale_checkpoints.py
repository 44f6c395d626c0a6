"""A checkpoint's answers count only if the hashes cover all that decided them."""

import json
from functools import partial

import numpy as np
import pytest
import torch

from stache_verify import Domain, Factor, audit, diff, explain, load_policy, prove
from stache_verify.runtime.budget import Budget
from stache_verify.runtime.journal import Journal, key_of
from stache_verify.tasks.audit import search

FACTORS = [Factor.numerical(name, 0, 29) for name in "xy"]
SQUARE = Domain(FACTORS, actions=2)
STOPS = [{"name": "stops", "when": "x <= 20", "always": "action == 0"}]


def past_25():
    layer = torch.nn.Linear(2, 2)
    layer.load_state_dict({"weight": torch.tensor([[0.0, 0], [1, 0]]), "bias": torch.tensor([0, -25.5])})
    return layer


def in_the_policy(odd):
    return (lambda seen: int(seen.tolist() in odd or seen[0] > 25)), SQUARE


def in_the_encoder(odd):
    return past_25(), Domain(FACTORS, lambda s: [29 if [s["x"], s["y"]] in odd else s["x"], s["y"]], actions=2)


def never_in_row_13(seen):
    return int(seen[0] > 25 and seen[1] != 13)


TASKS = {
    "prove": lambda policy, domain, **options: prove(policy, domain, STOPS, **options).status,
    "explain": lambda policy, domain, **options: explain(policy, domain, [10, 10], region=False, **options).radius,
    "diff": lambda policy, domain, **options: diff(never_in_row_13, policy, domain, **options).changed,
    "audit": lambda policy, domain, **options: audit(policy, domain, **options).radius_histogram,
}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("make", [in_the_policy, in_the_encoder])
def test_one_changed_answer_is_noticed(task, make, tmp_path):
    odd = []
    policy, domain = make(odd)

    run = partial(TASKS[task], policy, domain)
    before = run(checkpoint=tmp_path / "work")
    odd.append([11, 13])
    assert run(checkpoint=tmp_path / "work") == run() != before


def test_the_stored_findings_of_an_audit_are_searched_again(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_REGION_STATES", 0)
    odd, wide = [], Domain([Factor.numerical(name, 0, 10**5) for name in "xy"], actions=2)
    (tmp_path / "log.csv").write_text("x,y\n20,10\n")

    run = partial(TASKS["audit"], in_the_policy(odd)[0], wide, states=tmp_path / "log.csv")
    before = run(checkpoint=tmp_path / "work")
    odd.append([21, 12])
    assert run(checkpoint=tmp_path / "work") == run() != before


def test_a_pinned_policy_does_not_take_the_answers_of_another_with_its_hash(tmp_path):
    hooked = past_25()
    odd, push = torch.tensor([11, 13]), torch.tensor([0, 99])
    hooked.register_forward_hook(lambda _, seen, scores: scores + (seen[0] == odd).all(-1, keepdim=True) * push)
    run = {"domain": SQUARE, "spec": STOPS, "black_box": True, "checkpoint": tmp_path / "work"}
    assert prove(hooked, **run).status == "violated"
    assert prove(past_25(), **run).status == "proved"
    assert prove(hooked, **run).status == "violated"


def test_the_stored_bounds_of_another_network_with_the_same_hash_are_not_used(tmp_path):
    wide, radii = Domain([Factor.numerical(name, 0, 10**4) for name in "xy"], actions=2), []
    for threshold in (900.5, 700.5):
        layer = past_25()
        del layer.bias
        layer.bias = torch.tensor([0, -threshold])  # a plain tensor, which the hash leaves out
        found = explain(layer, wide, [0, 0], region=False, cross_check=False, checkpoint=tmp_path / "work")
        assert found.context.cells["bounded"]
        radii.append(found.radius)
    assert radii == [901, 701]


def test_work_that_is_done_again_costs_no_budget():
    budget = Budget(60, 5)
    budget.spend(5)
    with budget.unmetered():
        budget.spend(100)
        assert budget.seconds_left == np.inf
    assert budget.queries_left == 0 and 0 < budget.seconds_left <= 60


def test_what_a_release_without_pinning_stored_is_never_trusted(tmp_path, monkeypatch):
    """It kept the work of a policy with a hook under the same keys as that of the policy without."""
    monkeypatch.setattr(search, "_REGION_STATES", 0)
    wide, work = Domain([Factor.numerical(name, 0, 10**5) for name in "xy"], actions=2), tmp_path / "work"
    (tmp_path / "log.csv").write_text("x,y\n20,10\n")
    run = {"states": tmp_path / "log.csv", "checkpoint": work, "black_box": True}
    assert audit(past_25(), wide, **run).radius_histogram == {6: 1}
    work.write_bytes(work.read_bytes().partition(b"\n")[0] + b"\n")
    journal, sha256 = Journal(work, {}), load_policy(past_25()).sha256.encode()
    answers = np.array([[x, y, 0] for y in range(40) for x in range(27) if x < 26 or y == 10], "<i4")
    journal.append(key_of(b"answers", sha256), answers.tobytes())
    journal.append(key_of(b"audit", sha256), json.dumps([[20, 10], 7, [0], [1], [[27, 10]]]).encode())

    assert explain(past_25(), wide, [20, 10], region=False, checkpoint=work, black_box=True).radius == 6
    assert audit(past_25(), wide, **run).radius_histogram == {6: 1}
