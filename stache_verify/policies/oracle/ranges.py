"""Bounds, computed in batches, on the scores or controls that the user's runtime gives for each observation alone."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from stache_verify.kernel.arrays import Floats
from stache_verify.network.evaluation import graph_inputs
from stache_verify.network.float32 import Float32Pass
from stache_verify.policies.oracle.near_ties import (
    CLOSE,
    FIRST_SPOT_CHECKS,
    REPEATS,
    SPOT_CHECKS,
    Naming,
    NearTieGuard,
    NotAsRead,
    NotDeterministic,
    evenly_spread,
)
from stache_verify.policies.policy import Policy
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.observation import Observations, take

_MARGIN = 16  # the assumed error is at least this many times the most that batching has been seen to move an output


class OutputRanges:
    """For a network that we can read, a range is proved. For any other policy it is assumed, and spot-checked."""

    def __init__(self, guard: NearTieGuard) -> None:
        self._guard, self._seen = guard, 0
        self._share = CLOSE  # the assumed error of a black-box policy's batch, relative to its largest output

    @cached_property
    def _policy(self) -> Policy:
        return self._guard.policy.before_softmax()

    def enclose(self, observations: Callable[[], Observations], naming: Naming) -> Floats:
        """(n, 2, outputs): lower and upper bounds. `observations` makes a new copy of the batch."""
        values = low = high = self._values(observations(), naming, exact=False)
        forward = self._guard.forward
        if forward is not None and not self._policy.rowwise:
            low, high = self._proved(forward, observations(), values, naming)
        elif not self._policy.by_rank:
            error = self._assumed_error(observations(), values, naming)
            low, high = values - error, values + error
        return np.stack((low, high), axis=1)

    def batched(self, observations: Observations, naming: Naming) -> Floats:
        """The outputs of one batch. They may round otherwise than those of each row alone."""
        return self._values(observations, naming)

    def alone(self, observations: Observations, row: int, naming: Naming) -> Floats:
        return np.asarray(self._values(take(observations, np.array([row])), lambda _: naming(row))[0])

    def _values(self, observations: Observations, naming: Naming, exact: bool = True) -> Floats:
        if exact or self._guard.stand_in is None:
            output = self._guard.run(observations, naming, self._policy)
        else:
            output = self._guard.estimate(observations, naming)
        values = output.scores if output.controls is None else output.controls
        if values is None:
            raise PolicyError(
                "The question speaks of scores, but the policy gives only its action. "
                "Have it return a score for each action, or choose that output with --policy-output."
            )
        if not (finite := np.isfinite(values).all(axis=1)).all():
            raise PolicyError(
                f"At {naming(int(finite.argmin()))} the policy's outputs are not all finite, so they cannot be "
                "compared. Fix the policy; to bar an action, give it a very low score or use --mask."
            )
        return self._policy.score_sign * values.astype(np.float64)

    def _proved(
        self, forward: Float32Pass, observations: Observations, values: Floats, naming: Naming
    ) -> tuple[Floats, Floats]:
        low, high = forward.enclose(graph_inputs(forward.network, observations))
        if self._policy.score_sign < 0:
            low, high = -high, -low
        if (wrong := ((values < low) | (values > high)).any(axis=1)).any():
            raise NotAsRead(f"at {naming(int(wrong.argmax()))} the policy does not run as its weights say")
        return low, high

    def _assumed_error(self, observations: Observations, values: Floats, naming: Naming) -> Floats:
        """The batching error assumed for each row. The first batch sets it; exceeding it later is an error."""
        sizes = np.maximum(np.abs(values).max(axis=1, keepdims=True), 1)
        wanted = min(len(values), max(SPOT_CHECKS, FIRST_SPOT_CHECKS - self._seen))
        for place, row in enumerate(evenly_spread(wanted, len(values)).tolist()):
            single = self.alone(observations, row, naming)
            moved = np.abs(single - values[row]).max() / sizes[row, 0]
            repeats = REPEATS if self._seen == place == 0 else int(moved > 0)
            if (moved and self._policy.rowwise) or any(
                (self.alone(observations, row, naming) != single).any() for _ in range(repeats)
            ):
                raise not_repeatable(naming(row))
            if moved > (self._share if self._seen else 1 / _MARGIN):
                raise NotDeterministic(
                    f"At {naming(row)} the policy's outputs in a batch are not those that it gives alone. "
                    "Make each row independent of the others, or give it as a function of one observation."
                )
            self._share = max(self._share, _MARGIN * moved)
        self._seen += len(values)
        return 0 * sizes if self._policy.rowwise else self._share * sizes


def not_repeatable(state: str) -> PolicyError:
    return NotDeterministic(
        f"The policy is not deterministic: at {state} it gave two different outputs. "
        "Make it give its mean or its scores, with no sampling, exploration, dropout or memory."
    )
