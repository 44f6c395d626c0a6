"""What is timed. Each function loads its policy, warms up, and only then starts the meter: see `harness.isolated`."""

import time
from collections import deque
from contextlib import ExitStack
from importlib import import_module
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch

from stache_verify import check, explain
from stache_verify.engines.bounds.simplex import Program
from stache_verify.engines.cover import loop
from stache_verify.kernel.arrays import no_limit
from stache_verify.runtime import budget
from stache_verify.space.typed import parse_state
from tests.benchmarks.cases import SEED, Sphere, Untrained, oracle_of, random_states, sequential
from tests.benchmarks.harness import metered
from tests.benchmarks.peers import SOLVERS
from tests.benchmarks.problem import Problem, moves_within, radius_by

SEARCH_ONLY = {"region": False, "cross_check": False, "attribution": False, "figures": False}
_BATCHES = (128, 256, 512, 1024, 2048, 4096, 16384)
_WARM_UP = Untrained(3, 4, "0.01")


def _warm_up(**options):
    """Lazy imports and first calls are paid for on other policies, so that no answer carries over."""
    policy, domain = _WARM_UP.load()
    check(explain(policy, domain, random_states(_WARM_UP, 1)[0], **SEARCH_ONLY), policy)
    Program(np.zeros((1, 2)), np.zeros((1, 5)), np.zeros((3, 1)), 0).minimise(
        0, 1.0, 0.0, 0.0, no_limit
    )  # loads its code
    policy, domain = Sphere(10).load()
    check(explain(policy, domain, Sphere.CENTRE, **options | {"region": True}), policy)
    if options.get("attribution"):
        explain(*Untrained(3, 4, "1").load(), (0, 0, 0))


def _close_without_solver(loop, node, cell, bounded):
    loop.refiner.refine(node, cell, bounded)
    loop.refiner.finish()


def ours(source, state, limit, *, solver=True, save=None, **options):
    """`explain`, with its time limit counted in CPU seconds. Without `solver`, each band goes straight to splitting."""
    options = SEARCH_ONLY | options
    _warm_up(**options)
    policy, domain = source.load()
    with ExitStack() as changed:
        changed.enter_context(mock.patch.object(budget, "time", SimpleNamespace(monotonic=time.process_time)))
        if not solver:
            changed.enter_context(mock.patch.object(loop.Cegar, "close", _close_without_solver))
        with metered(2 * limit + 5) as cost:
            result = explain(policy, domain, state, time=limit, **options)
            if save is not None:
                result.save_certificate(save)
    facts = result.to_dict()
    kept = ("status", "radius", "radius_at_least", "radius_at_most", "ball", "queries", "region", "cross_check")
    return cost | {key: facts[key] for key in kept}


def checking(source, certificate, limit):
    _warm_up()
    policy = source.load()[0]
    with metered(limit) as cost:
        status = check(certificate, policy).to_dict()["status"]
    return cost | {"status": status}


def _module(oracle):
    nodes = oracle.policy.network.nodes
    return sequential(
        (node.operation.weight, node.operation.bias, after and after.operation.name.removeprefix("affine"))
        for node, after in zip(nodes[1:], [*nodes[2:], None], strict=True)
        if node.operation.name == "affine"
    )


def forward_rate(source):
    """Bare torch forward passes a second, on inputs that are ready, at the best batch size."""
    oracle, rates = oracle_of(source), {}
    module, space = _module(oracle), oracle.space
    states = np.random.default_rng(SEED).integers(space.sizes, size=(max(_BATCHES), len(space)))
    inputs = torch.tensor(space.floats(states), dtype=torch.float32)
    with torch.inference_mode():
        for batch in _BATCHES * 2:
            part = inputs[:batch]
            module(part)
            started, passes = time.process_time(), 0
            while (spent := time.process_time() - started) < 0.05:
                passes += sum(len(module(part)) for _ in range(1 + 2048 // batch))
            rates[batch] = max(rates.get(batch, 0), passes / spent)
    return {"status": "measured", "rate": max(rates.values()), "batch": max(rates, key=rates.get)}


def forward_ball(source, state, radius, batch, limit):
    """Bare forward passes over a ball that is listed beforehand, and the radius that they show."""
    oracle = oracle_of(source)
    module, moves = _module(oracle), moves_within(Problem.around(oracle, state), radius)
    inputs = torch.tensor(oracle.space.floats(parse_state(oracle.space, state) + moves), dtype=torch.float32)
    with torch.inference_mode():
        scores = torch.ones(len(inputs), module(inputs[:batch]).shape[1])
        with metered(limit) as cost:
            for part, into in zip(inputs.split(batch), scores.split(batch), strict=True):
                into.copy_(module(part))
    actions, distances = scores.argmax(dim=1).numpy(), np.abs(moves).sum(axis=1)
    changed = distances[actions != actions[distances.argmin()]]
    return cost | {"status": "proved", "radius": int(changed.min()) if len(changed) else None, "queries": len(moves)}


def paper_loop(source, state, most, limit, *, region=False):
    """The paper's CUTOFF, or EXACT for a `region`: a queue, a set and SB3's `predict`. It stops at `most` states."""
    from gymnasium import spaces
    from stable_baselines3.dqn.policies import DQNPolicy

    oracle = oracle_of(source)
    space, seed = oracle.space, tuple(parse_state(oracle.space, state).tolist())
    model = DQNPolicy(spaces.Box(-np.inf, np.inf, (len(seed),)), spaces.Discrete(oracle.action_count), lambda _: 0.1)
    model.q_net.q_net = _module(oracle)
    values = [factor.floats(np.arange(factor.size)).tolist() for factor in space.factors]

    def predict(codes):
        observation = np.array([own[code] for own, code in zip(values, codes, strict=True)], np.float32)
        return int(model.predict(observation, deterministic=True)[0])

    action, queue, seen, radius, queries = predict(seed), deque([(seed, 0)]), {seed}, None, 0
    with metered(limit) as cost:
        while queue and (region or radius is None or queue[0][1] <= radius):
            if queries == most:
                break
            (codes, distance), queries = queue.popleft(), queries + 1
            if predict(codes) != action:
                radius = radius or distance
                continue
            for i, code in enumerate(codes):
                for moved in (code - 1, code + 1):
                    neighbour = (*codes[:i], moved, *codes[i + 1 :])
                    if 0 <= moved < len(values[i]) and neighbour not in seen:
                        seen.add(neighbour)
                        queue.append((neighbour, distance + 1))
    return cost | {"status": "stopped" if queries == most else "proved", "radius": radius, "queries": queries}


def peer(name, source, state, limit):
    solve, module = SOLVERS[name]
    import_module(module)
    problem = Problem.around(oracle_of(source), state)
    with metered(limit) as cost:
        radius = radius_by(solve, problem)
    return cost | {"status": "proved", "radius": radius}
