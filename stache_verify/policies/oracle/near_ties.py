"""From observations to the action that the user's runtime takes for each one alone.

Batches are quicker, but their float32 scores differ in the last bits. This is the one place that settles near ties,
and that tests whether a policy is deterministic.
"""

from collections.abc import Callable
from contextlib import nullcontext

import numpy as np

from stache_verify.kernel.arrays import Floats, Ints, Mask
from stache_verify.kernel.heads import head_columns
from stache_verify.network.evaluation import graph_inputs
from stache_verify.network.float32 import Float32Pass
from stache_verify.policies.answers import read_scores
from stache_verify.policies.policy import Output, Policy
from stache_verify.runtime import limits
from stache_verify.runtime.budget import Budget
from stache_verify.runtime.errors import InputError, PolicyError
from stache_verify.space.observation import Observations, count, take

Naming = Callable[[int], str]  # gives the text of a row's state, for messages

CLOSE = 1e-4  # without a rounding bound, two scores are a near tie if they differ by under this share of their size

REPEATS = 24  # runs of the first state, to test for randomness; a fair coin passes with probability 2^-24
FIRST_SPOT_CHECKS = 64  # rows, over the first batches, that are run again alone and compared with the batch's answer
SPOT_CHECKS = 2  # rows that are checked in that way in each later batch
_FIRST_COMPARED = 512  # rows, over the first batches, on which the user's runtime is compared with our forward pass
_COMPARED = 8  # rows that are compared in that way in each later batch


class NotDeterministic(PolicyError):
    """The policy gave two answers for one state."""


class NotAsRead(PolicyError):
    """The user's runtime disagrees with the graph that we read from its network, so nothing may rest on that graph."""

    def __init__(self, fault: str) -> None:
        super().__init__(fault)
        self.fault = fault

    def __str__(self) -> str:
        return (
            f"Nothing is proved: {self.fault}. It may take another path when it is traced. "
            "Run with --black-box, which asks only the policy itself."
        )


class NearTieGuard:
    """Runs the policy in batches, and reruns alone each row whose best scores are nearly tied."""

    def __init__(self, policy: Policy, action_count: int | None, black_box: bool, budget: Budget) -> None:
        self.policy, self.action_count, self.budget = policy, action_count, budget
        self.near_ties = 0
        self.forward = None if black_box or policy.network is None else Float32Pass(policy.network, policy.head_sizes)
        self._by_weights = self.forward is not None and self.forward.is_quick
        # A rebuilt SB3 policy needs torch, which is slow to import. So our own pass answers wherever it is exact
        # enough.
        self.stand_in = self.forward if self._by_weights and policy.rebuilt else None
        self._seen = 0
        self._wobble = 0.0  # the most that batching has moved a score; moves far below CLOSE are ignored
        self._least_trusted = np.inf  # the smallest gap between two best scores that was trusted from a batch

    @property
    def assumptions(self) -> list[str]:
        if self.policy.by_rank:
            return []
        ieee = [] if self.forward is None else list(self.forward.network.arithmetic)
        if self._by_weights:
            return ieee
        repeatable = "The policy is deterministic"
        if not self.policy.rowwise:
            repeatable += ", and in a batch it acts as it does on each row alone, near ties apart"
        return [*ieee, f"{repeatable} (spot-checked)."]

    def actions(self, observations: Callable[[], Observations], naming: Naming) -> Ints:
        """The action for each row. `observations` makes a new copy of the batch, since user code may modify it."""
        if self.policy.control_count is not None:
            raise InputError(
                "This question is about a choice among finitely many actions, and the domain has controls. "
                "For where a controller goes, give the domain a [plant], or use rollouts."
            )
        if self.forward is not None and self._by_weights:
            return self._by_network(self.forward, observations(), naming)
        output = self.evaluate(observations(), naming)
        actions, lead, size = output.actions.astype(np.int64), *_leads(output, self.policy.head_sizes)
        if self.policy.by_rank:
            self.near_ties += int((lead == 0).sum())
            return actions
        pristine = observations()
        self._spot_check(pristine, output, lead > self._close(size), naming)
        close = lead <= (0 if self.policy.rowwise else self._close(size))
        self._least_trusted = min(self._least_trusted, lead[~close].min(initial=np.inf))
        self.near_ties += int(close.sum())
        if not self.policy.rowwise:
            self._settle(actions, close, pristine, naming)
        return actions

    def alone(self, observations: Observations, row: int, naming: Naming) -> Output:
        return self.run(take(observations, np.array([row])), lambda _: naming(row))

    def evaluate(self, observations: Observations, naming: Naming) -> Output:
        """The answers for a batch. For a single row, the action or the controls are exactly the runtime's."""
        if self.policy.control_count is not None and count(observations) == 1:
            return self.run(observations, naming)
        return self.estimate(observations, naming)

    def estimate(self, observations: Observations, naming: Naming) -> Output:
        """The scores or controls of some float32 run. For a single row, the action is exactly the runtime's."""
        if (forward := self.stand_in) is None:
            return self.run(observations, naming)
        inputs = graph_inputs(forward.network, observations)
        if inputs.shape[1] != forward.network.input_width:  # the observation has the wrong size; the runtime says so
            return self.run(observations, naming)
        if self.policy.control_count is None and len(inputs) == 1:
            reading = forward.read(inputs)
            return Output(reading.actions, reading.scores) if reading.sure[0] else self.run(observations, naming)
        if not np.isfinite(values := forward.outputs(inputs)).all():
            return self.run(observations, naming)
        if self.policy.control_count is not None:
            return Output.of_controls(values)
        return read_scores(values, self.policy.head_sizes)

    def run(self, observations: Observations, naming: Naming, variant: Policy | None = None) -> Output:
        """Run the policy, or a `variant` of it, and check its output for NaN, wrong sizes and unknown actions."""
        output = self._call(variant or self.policy, observations, naming)
        if len(output.actions) != count(observations):
            raise PolicyError(
                f"The policy gave {len(output.actions)} answers for {count(observations)} states. Return one for each."
            )
        if output.scores is not None:
            if np.isnan(output.scores).any():
                row = int(np.isnan(output.scores).any(axis=1).argmax())
                raise PolicyError(
                    f"The policy's scores hold NaN at {naming(row)}, so it has no action. Fix the policy."
                )
            if not self.policy.head_sizes and self.action_count not in (None, output.scores.shape[1]):
                raise PolicyError(
                    f"The policy gives {output.scores.shape[1]} scores, but the domain has {self.action_count} "
                    "actions. Use the domain that it was trained on, or correct `actions`."
                )
        if output.controls is not None and not (finite := np.isfinite(output.controls).all(axis=1)).all():
            raise PolicyError(
                f"The policy's controls are not finite at {naming(int(finite.argmin()))}. Fix the policy."
            )
        most = self.action_count or limits.ACTIONS
        if (unknown := (output.actions < 0) | (output.actions >= most)).any():
            row = int(unknown.argmax())
            raise PolicyError(
                f"The policy returned action {output.actions[row]} at {naming(row)}, but the actions are 0 to "
                f"{most - 1}. Fix the policy, or correct the domain's `actions`."
            )
        return output

    def _call(self, policy: Policy, observations: Observations, naming: Naming) -> Output:
        try:
            with nullcontext() if policy.quick else self.budget.calling_policy():
                return policy.evaluate(observations)
        except PolicyError as error:
            if isinstance(error.__cause__, MemoryError):
                raise error.__cause__ from None
            if error.__cause__ is None:  # a fault that we found, and not one that the user's code raised
                raise
            raise self._with_its_state(error, policy, observations, naming) from error.__cause__

    def _with_its_state(
        self, error: PolicyError, policy: Policy, observations: Observations, naming: Naming
    ) -> PolicyError:
        """The error with the state that causes it, found by bisecting the batch down to the first row that raises."""
        rows = np.arange(count(observations))
        if len(rows) > 1:
            while len(rows) > 1:
                first, second = np.array_split(rows, 2)
                rows = first if self._fault(policy, take(observations, first)) else second
            if (own := self._fault(policy, take(observations, rows))) is None:
                return PolicyError(f"{error} It does not raise on a state alone, so the batch may be the cause.")
            error = own
        return PolicyError(f"At {naming(int(rows[0]))}: {error}")

    def _fault(self, policy: Policy, observations: Observations) -> PolicyError | None:
        try:
            with self.budget.calling_policy():
                policy.evaluate(observations)
        except PolicyError as error:
            return error
        return None

    def _by_network(self, forward: Float32Pass, observations: Observations, naming: Naming) -> Ints:
        reading = forward.read(graph_inputs(forward.network, observations))
        if self.stand_in is None:
            rows = self._sample(len(reading.actions), _COMPARED, _FIRST_COMPARED)
            theirs = self.run(take(observations, rows), lambda row: naming(int(rows[row])))
            if (wrong := reading.sure[rows] & (theirs.actions != reading.actions[rows])).any():
                raise NotAsRead(f"at {naming(int(rows[wrong.argmax()]))} the policy does not run as its weights say")
        self.near_ties += int((~reading.sure).sum())
        self._settle(reading.actions, ~reading.sure, observations, naming)
        return reading.actions

    def _settle(self, actions: Ints, close: Mask, observations: Observations, naming: Naming) -> None:
        for row in np.flatnonzero(close).tolist():
            actions[row] = self.alone(observations, row, naming).actions[0]

    def _close(self, size: Floats) -> Floats:
        return np.maximum(CLOSE * np.maximum(size, 1), 64 * self._wobble)

    def _sample(self, rows: int, usually: int, at_first: int) -> Ints:
        """The rows of a batch to spot-check: all until `at_first` rows have been seen, and then `usually` per batch."""
        wanted = min(rows, max(usually, at_first - self._seen))
        self._seen += rows
        return evenly_spread(wanted, rows)

    def _spot_check(self, observations: Observations, batch: Output, clear: Mask, naming: Naming) -> None:
        repeats = REPEATS if self._seen == 0 else 0
        for row in self._sample(len(clear), SPOT_CHECKS, FIRST_SPOT_CHECKS).tolist():
            single = self.alone(observations, row, naming)
            differs = single.actions[0] != batch.actions[row]
            for _ in range(REPEATS if differs else repeats):
                if self.alone(observations, row, naming).actions[0] != single.actions[0]:
                    raise not_deterministic(naming(row))
            repeats = 0
            if differs and self.policy.rowwise:
                raise not_deterministic(naming(row))
            if not self.policy.rowwise and ((differs and clear[row]) or self._wobbles(batch, row, single)):
                raise _depends_on_batch(naming(row))

    def two_answers(self, observations: Callable[[], Observations], naming: Naming) -> PolicyError:
        """The error for a state that gave two actions: either the policy is random, or batching changes it."""
        actions = {int(self.evaluate(observations(), naming).actions[0]) for _ in range(REPEATS)}
        steady = len(actions) == 1 and not self.policy.rowwise
        return _depends_on_batch(naming(0)) if steady else not_deterministic(naming(0))

    def _wobbles(self, batch: Output, row: int, single: Output) -> bool:
        """Widen the near-tie threshold if batching moved a score. True if that puts earlier answers in doubt."""
        if batch.scores is None or single.scores is None:
            return False
        finite = np.isfinite(batch.scores[row]) & np.isfinite(single.scores[0])
        ours, theirs = batch.scores[row][finite].astype(float), single.scores[0][finite].astype(float)
        moved = np.abs(ours - theirs).max(initial=0)
        if 16 * moved > CLOSE * np.abs(ours).max(initial=1):
            self._wobble = max(self._wobble, moved)
        return bool(self._least_trusted <= 2 * self._wobble)


def not_deterministic(state: str) -> PolicyError:
    return NotDeterministic(
        f"The policy is not deterministic: at {state} it gave two different actions. "
        "Make it take its best action, with no sampling, exploration, dropout or memory."
    )


def _depends_on_batch(state: str) -> PolicyError:
    return NotDeterministic(
        f"At {state} the policy acts differently in a batch than alone. Its rows affect each other, or a tie there "
        "rounds differently in a batch. Return the scores, so that ties are settled one state at a time, or give "
        "it as a function of one observation."
    )


def _leads(output: Output, heads: tuple[int, ...]) -> tuple[Floats, Floats]:
    """Each row's gap between its two best scores (the smallest, among heads), and those scores' magnitude."""
    lead, size = np.full(len(output.actions), np.inf), np.ones(len(output.actions))
    if output.scores is None:
        return lead, size
    scores = output.scores.astype(np.float64)
    if output.allowed is not None:
        scores[~output.allowed] = -np.inf
    for part in head_columns(heads or scores.shape[1:]):
        if part.stop - part.start > 1:
            top = np.partition(scores[:, part], -2, axis=1)[:, -2:]
            with np.errstate(invalid="ignore"):
                lead = np.minimum(lead, np.where(top[:, 1] == top[:, 0], 0, top[:, 1] - top[:, 0]))
            size = np.maximum(size, np.where(np.isfinite(top), np.abs(top), 0).max(axis=1))
    return lead, size


def evenly_spread(wanted: int, rows: int) -> Ints:
    """The indices of `wanted` evenly spaced rows of a batch, for a spot check."""
    return (2 * np.arange(wanted) + 1) * rows // (2 * wanted)
