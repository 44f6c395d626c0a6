"""A policy whose scores are costs, so that it takes the first lowest."""

from dataclasses import replace

import numpy as np

from stache_verify.kernel.network.operations import Affine
from stache_verify.policies.answers import read_scores
from stache_verify.policies.policy import LOWEST_ASSUMPTION, Output, Policy
from stache_verify.policies.preprocessing.wrapper import Wrapper
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.observation import Observations

LOWEST = "its lowest score"  # added to the policy's `kind`, where the checker looks for it


class LowestPolicy(Wrapper):
    """Negates the scores, which is exact, so that all other code can take the first highest as usual."""

    def __init__(self, inner: Policy) -> None:
        super().__init__(inner, LOWEST, None)

    def adopt(self, inner: Policy) -> None:
        super().adopt(inner)
        self.score_sign, self.score_kind = -1, f"negated {inner.score_kind}"
        self.assumptions = (*inner.assumptions, LOWEST_ASSUMPTION)
        self.network = network = inner.network
        if network is not None and network.softmax:
            self.network, self.unreadable = None, "its lowest probabilities may all round to zero"
        elif network is not None:
            negation = Affine(-np.eye(network.width), np.zeros(network.width), exact=True)
            self.network = replace(network, output=network.output.then(negation))

    def evaluate(self, observations: Observations) -> Output:
        output = self.inner.evaluate(observations)
        if output.scores is None:
            given = "only its action" if output.controls is None else "controls"
            raise PolicyError(f"--lowest chooses among scores, but the policy gives {given}. Leave it out.")
        negated = -output.scores if output.allowed is None else np.ma.array(-output.scores, mask=~output.allowed)
        return replace(read_scores(negated, self.head_sizes), memory=output.memory)
