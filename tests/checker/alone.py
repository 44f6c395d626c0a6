"""Checks certificates with a copy of the kernel and NumPy alone. test_alone.py runs it, and supplies the tables.

For each certificate it loads the kernel afresh, and prints a line of JSON: the verdict, and the files that were loaded.
"""

import importlib.util
import json
import pickle
import sys
from pathlib import Path

import numpy as np


class Table:
    """A policy that is given as the action in each state."""

    action_count, score_sign, history, first_memory = None, 1, None, None

    def __init__(self, identity, given):
        self.sha256, self.encoding, self.pinned = identity["sha256"], identity["encoding"], identity["pinned"]
        self.given = given

    def act(self, states):
        return self.given["actions"][tuple(states.T)]

    act_alone = act


class Valve(Table):
    """The examples' network, run in float32."""

    def run_between(self, readings):
        first, bias, second, last = self.given["weights"]
        scores = np.maximum(readings.astype(np.float32) @ first.T + bias, 0) @ second.T + last
        return scores.argmax(axis=1), scores

    def run(self, states):
        return self.run_between(states / 1000)

    def act(self, states):
        return self.run(states)[0]

    act_alone = act

    def graph(self, factors):
        from kernel.network.functions.affine import Affine
        from kernel.network.functions.relu import Relu
        from kernel.network.graph import Network, Node
        from kernel.network.wiring import Wiring

        scale = [float(factor.number(1) - factor.number(0)) for factor in factors]
        first, bias, second, last = (part.astype(float) for part in self.given["weights"])
        network = Network(Node(len(factors)).then(Affine(first, bias)).then(Relu()).then(Affine(second, last)))
        return Wiring(network, np.array([float(f.low) for f in factors]), np.diag(scale), np.arange(len(factors)), ())


class Lake:
    def __init__(self, outcomes):
        self.outcomes = outcomes

    def initial(self):
        return np.zeros((1, 2), np.int64), np.ones(1)

    def step(self, states, actions):
        pairs = np.column_stack((states, actions)).tolist()
        found = [(row, *outcome) for row, pair in enumerate(pairs) for outcome in self.outcomes[tuple(pair)]]
        return tuple(map(np.array, zip(*found, strict=True)))


assert importlib.util.find_spec("stache_verify") is None
for certificate, given, outcomes in pickle.loads(Path(sys.argv[1]).read_bytes()):
    pairs = zip(certificate["policies"], given, strict=True)
    policies = [(Valve if "weights" in data else Table)(identity, data) for identity, data in pairs]
    kernel = importlib.import_module("kernel")
    try:
        verdict = kernel.confirm(certificate, policies, Lake(outcomes)).proved
    except kernel.Rejected:
        verdict = "rejected"
    loaded = [sys.modules.pop(name).__file__ for name in list(sys.modules) if name.split(".")[0] == "kernel"]
    print(json.dumps([verdict, [Path(file).relative_to(kernel.__path__[0]).as_posix() for file in loaded]]))
