"""Small plants and networks, with their proofs and simulated runs."""

from fractions import Fraction

import numpy as np
import torch

from stache_verify import Domain, Factor
from stache_verify.checker.adapter import own_world
from stache_verify.claims.property import load_properties
from stache_verify.engines.closed_loop.plant.proofs import find_proof
from stache_verify.kernel.plant.model import PlantModel
from stache_verify.kernel.plant.proofs import confirm_plant_proof
from stache_verify.tasks.common.inputs import prepare


def linear(weight, bias=None):
    module = torch.nn.Sequential(torch.nn.Linear(len(weight[0]), len(weight)))
    weight, bias = torch.tensor(weight, dtype=torch.float32), torch.tensor(bias or [0.0] * len(weight))
    module.load_state_dict({"0.weight": weight, "0.bias": bias})
    return module


def domain_of(plant, items=None, **returns):
    factors = [Factor.numerical(name, -1, 1, 0.1) for name in plant.get("next") or plant["rates"]]
    return Domain(factors, items=items, plant=plant, **returns)


class Problem:
    def __init__(self, module, domain, inputs=None, **prop):
        self.module, self.subject = module, prepare([module], domain, inputs or {}, on_grid=False)
        (self.prop,) = load_properties([{"name": "p", "over": "reachable", **prop}])
        self.plant = domain.plant

    def attempt(self):
        return find_proof(self.subject, self.prop)

    def confirm(self, proof, plant=None, **changes):
        """By the kernel, perhaps for a changed plant or property."""
        described = self.subject.domain.describe()
        described = described | {"plant": described["plant"] | (plant or {})}
        with self.subject.budget.overtime():
            return confirm_plant_proof(
                own_world(self.subject), PlantModel.read(described), self.prop.describe() | changes, proof
            )

    def runs(self, steps, count=60):
        """For each step, the states of the runs that have not ended. The real module acts."""
        random, names = np.random.default_rng(0), self.subject.space.names
        errors = [(-(t := self.prop.tolerance.get(name, Fraction(0))), t) for name in names]

        def drawn(ranges, rows):
            low, high = np.array(ranges, float).reshape(-1, 2).T
            shares = random.random((rows, len(low)))
            shares[::2] = shares[::2].round()
            return low + shares * (high - low)

        states = drawn(self.plant.initial, count)
        for _ in range(steps):
            if not len(states):
                return
            seen = self.subject.oracle.encoder.encode_between(states + drawn(errors, len(states)))
            output = self.subject.oracle.policy.evaluate(seen)
            answers = self.plant.answers(output.actions if output.controls is None else output.controls)
            states = self.plant.step(states, answers, drawn(list(self.plant.disturbance.values()), len(states)))
            yield (states := states[~self.plant.ended(states)])
