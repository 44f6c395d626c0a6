"""Simulated runs from all over the initial box, for what needs more than one witness. They prove nothing."""

import numpy as np

from stache_verify.claims.property import Property
from stache_verify.claims.subject import Subject
from stache_verify.engines.closed_loop.plant.question import RunJudge
from stache_verify.engines.closed_loop.plant.runs import Manner, Runs
from stache_verify.kernel.arrays import Floats, Mask
from stache_verify.results.proof import Witness

_RUNS, _LEAST_STEPS = 256, 250


class SampledRuns:
    """The first run starts where the witness does. With the same witness, two policies get the same plans."""

    def __init__(self, subject: Subject, prop: Property, witness: Witness) -> None:
        assert subject.domain.plant is not None and witness.trace is not None
        self.runs = Runs(subject.oracle, RunJudge(subject.domain.plant, prop))
        adversary, start = self.runs.adversary, np.array([list(witness.trace[0].state.values())], float)
        self.plans = adversary.plans(_RUNS, np.random.default_rng(0))
        self.plans[0, : adversary.width] = adversary.places(start)[0]
        self.starts: Floats = adversary.starts(self.plans)
        self.manner = Manner(max(_LEAST_STEPS, 2 * len(witness.trace)))

    def broken(self) -> Mask:
        """Which of the runs break the property."""
        found = np.zeros(len(self.plans), bool)
        for now in self.runs.follow(self.plans, self.manner):
            found[now.rows] |= now.broken
        return found
