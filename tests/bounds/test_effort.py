"""What the search spends on a network: how it bounds one, and where a time limit can stop it."""

import json
import logging
from itertools import pairwise

import numpy as np
import pytest
import torch

from stache_verify import Domain, Factor, prove
from stache_verify.engines.attack.attack import QUICK, attack
from stache_verify.engines.attack.margin import Margin
from stache_verify.engines.bounds import folding, relu_cases, simplex
from stache_verify.engines.bounds.bounder import Bounder
from stache_verify.engines.bounds.threats import Threats
from stache_verify.kernel.network.enclosure import Choices, Enclosure
from stache_verify.kernel.network.graph import Network, Node
from stache_verify.kernel.network.inputs import Box
from stache_verify.kernel.network.operations import Affine, Relu
from stache_verify.kernel.network.wiring import Wiring
from tests.bounds.test_clauses import Clause


def wiring_of(*widths):
    node, random = Node(widths[0]), np.random.default_rng(0)
    for place, (inputs, outputs) in enumerate(pairwise(widths)):
        node = node.then(Relu()) if place else node
        node = node.then(Affine(random.normal(size=(outputs, inputs)), np.zeros(outputs)))
    return Wiring(Network(node), np.zeros(widths[0]), np.eye(widths[0]), np.arange(widths[0]), ())


def proof_about(widths, always, **options):
    torch.manual_seed(0)
    layers = [part for pair in pairwise(widths) for part in (torch.nn.Linear(*pair), torch.nn.ReLU())]
    domain = Domain([Factor.numerical(f"x{i}", -1, 1, 0.1) for i in range(widths[0])], controls=["u"])
    spec = [{"name": "rule", "over": "reals", "always": always}]
    return prove(torch.nn.Sequential(*layers[:-1]), domain, spec, **options)


def test_the_quick_attack_reaches_the_one_bad_corner_of_many_factors():
    wiring, lo = wiring_of(60, 1), np.full((1, 60), -1000)
    limit = 999 * np.abs(wiring.network.layers[0].weight).sum()
    margin = Margin.against(wiring, Threats.of((), [[0]], np.ones((1, 1)), np.array([limit])))
    draws, *_, best = attack(margin, lo, -lo, QUICK)
    assert draws.margins.min() > 0 > best.margins.min()


@pytest.mark.parametrize(("factors", "backward"), [(2, False), (5, True)])
def test_a_wide_network_gets_backward_ranges_only_where_splitting_is_slow(factors, backward):
    proof = proof_about([factors, 64, 64, 64, 64, 1], "u <= 100")
    assert proof.status == "proved" and ('"ranges"' in json.dumps(proof.certificate)) == backward


def test_a_bound_can_be_stopped_within_its_backward_passes():
    wiring, ticks = wiring_of(3, 200, 200, 200, 1), []
    boxes = Box.between(wiring, np.full((10, 3), -1), np.ones((10, 3), int))
    for choices in (Choices(), Choices(backward=2)):
        Enclosure(wiring.network, boxes, choices, lambda: ticks.append(choices.backward))  # noqa: B023
    assert ticks.count(0) == len(wiring.network.nodes) - 1 and ticks.count(2) == ticks.count(0) + len(boxes)


def test_a_linear_program_goes_on_after_each_look_at_the_clock(monkeypatch):
    clause = Clause(0, 1, 0.05)
    whole = clause.search()
    monkeypatch.setattr(simplex, "_WORK_BETWEEN_TICKS", 0)
    assert whole is not None and clause.search() == whole


def test_no_compilation_is_started_that_the_time_left_cannot_pay_for(monkeypatch, caplog):
    def stop(self, attempt, cells):
        raise KeyboardInterrupt

    monkeypatch.setattr(relu_cases, "is_compiled", lambda: False)
    monkeypatch.setattr(relu_cases, "_COMPILING_SECONDS", 1000)
    monkeypatch.setattr(relu_cases, "CaseSearch", None)
    monkeypatch.setattr(Bounder, "_advice", stop)
    with caplog.at_level(logging.INFO, "stache_verify"):
        assert proof_about([16, 32, 32, 1], "u <= 0.7", time=500).status == "unknown"
    assert "Too little time is left to compile" in caplog.text


def test_no_fold_is_asked_for_that_may_fill_the_memory():
    assert folding.may_pay(wiring_of(4, *[256] * 3, 2)) and not folding.may_pay(wiring_of(4, *[256] * 20, 2))
