"""Simulated runs from all over the initial box, to draw or to see which starts fail. They prove nothing."""

import numpy as np

from stache_verify.claims.property import Property
from stache_verify.claims.subject import Subject
from stache_verify.engines.closed_loop.plant.question import RunJudge
from stache_verify.engines.closed_loop.plant.runs import Manner, Moment, Runs
from stache_verify.kernel.arrays import Floats, Mask
from stache_verify.results.plant import DrawnRun
from stache_verify.results.proof import Witness

_RUNS, _LEAST_STEPS = 256, 250


class SampledRuns:
    """A fixed sample of runs, the first from the witness's start. With one witness, two policies get the same plans."""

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


def drawn_runs(question: RunJudge, moments: list[Moment], count: int, until: float = np.inf) -> list[DrawnRun]:
    """The first few of these runs, up to some time, with their states between decisions."""
    parts = [[part[now.rows < count] for part in (now.rows, now.states, now.path, now.answers)] for now in moments]
    if not parts:
        return []
    rows, decided, between, answers = map(np.concatenate, zip(*parts, strict=True))
    paths, runs = np.concatenate([decided[:, None], between], axis=1), []
    for row in np.unique(rows):
        states, instants = paths[rows == row].reshape(-1, paths.shape[2]), paths.shape[1]
        steps = np.arange(len(states)) / instants
        known = np.isfinite(states).all(axis=1) & (question.plant.time(steps) <= until * (1 + 1e-9))
        margins = question.distance(states, np.repeat(answers[rows == row], instants, axis=0), steps)
        runs.append(DrawnRun(steps[known], states[known], answers[rows == row], margins[known]))
    return runs
