"""The oracle: the one way to ask a policy about states. It batches, keeps to the budget and never asks twice."""

import time
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from stache_verify.network.wiring import Wiring, wire
from stache_verify.policies.oracle.near_ties import NearTieGuard, not_deterministic
from stache_verify.policies.oracle.parallel import ParallelAnswers
from stache_verify.policies.policy import Output, Policy
from stache_verify.runtime.budget import Budget
from stache_verify.runtime.errors import InputError, InternalError
from stache_verify.runtime.journal import Journal, key_of
from stache_verify.space.arrays import BATCH, Array, Floats, Ints, States
from stache_verify.space.observation import Encoder, Observations, ObservationSpec
from stache_verify.space.space import Space
from stache_verify.space.statemap import ABSENT, StateMap

_BATCH_NUMBERS = 1 << 22  # in one batch of observations
_BATCH_SECONDS = 0.25  # a slow policy gets small batches, so that time limits and checkpoints keep up
_RECHECKED = 64  # answers from a checkpoint that the policy is asked again


class Oracle:
    def __init__(
        self, space: Space, encoder: Encoder, policy: Policy, action_count: int | None, budget: Budget, black_box: bool
    ) -> None:
        self.space, self.encoder, self.policy, self.budget, self.black_box = space, encoder, policy, budget, black_box
        self.action_count = action_count or policy.action_count
        self.guard = NearTieGuard(policy, self.action_count, black_box)
        self.queries = 0  # distinct states that the policy was asked about in this run
        # Whether a checkpoint's hashes cover all that decides an answer. If not, nothing in it is taken on trust.
        self.pinned = policy.pinned and encoder.pinned
        self.checkpoint: Journal | None = None
        self.parallel: ParallelAnswers | None = None  # if the user asked for workers
        # Makes an oracle like this one that knows nothing yet, from a budget. It can be sent to another process.
        self.blank = partial(Oracle, space, encoder, policy, action_count, black_box=black_box)
        self._answers = StateMap(space)
        self._paid_for: StateMap | None = None  # a checkpoint's answers, if they must be asked again
        self._most_rows = int(np.clip(_BATCH_NUMBERS // _numbers(encoder.spec), 1, BATCH))
        self._rows = min(16, self._most_rows)

    def wiring(self, space: Space | None = None) -> Wiring | str:
        """What bounds need, over our space or its real counterpart; or why the policy can only be queried."""
        if self.black_box:
            return "--black-box was given"
        if self.policy.network is None:
            return self.policy.unreadable
        return wire(self.policy.network, self.encoder, space or self.space)

    def ask(self, states: States) -> Ints:
        """The action in each valid state. Raises Undecided when the budget ends; answers so far are kept."""
        keys = self.space.key(states)
        order = np.argsort(keys)
        keys = keys[order]
        first = np.ones(len(keys), bool)
        first[1:] = keys[1:] != keys[:-1]
        keys, rows = keys[first], order[first]
        answers = self._answers.get(keys)
        new = np.flatnonzero(answers == ABSENT)
        if self._paid_for is not None:
            paid = self._paid_for.get(keys[new]) != ABSENT
            again, new = new[paid], new[~paid]
            with self.budget.unmetered():
                for part, found in self._answered(states[rows[again]]):
                    answers[again[part]] = found
                    self._answers.add(keys[again[part]], found)
        unknown = states[rows[new]]
        for part, found in self._answered(unknown):
            answers[new[part]] = found
            self.learn(unknown[part], found, keys[new[part]])
        actions = np.empty(len(states), np.int64)
        actions[order] = answers[np.cumsum(first) - 1]
        return actions

    def fresh_actions(self, states: States) -> Ints:
        """One batch, straight from the policy: not counted, and not remembered."""
        self._require_valid(states)
        return self.guard.actions(lambda: self.encoder.encode(states), lambda row: self.space.text(states[row]))

    def learn(self, states: States, actions: Ints, keys: Array | None = None) -> None:
        """Remember answers for distinct states that are not known yet."""
        self._answers.add(self.space.key(states) if keys is None else keys, actions)
        self.queries += len(states)
        if self.checkpoint is not None:
            record = np.column_stack((states, actions)).astype("<i4").tobytes()
            self.checkpoint.append(self._answers_key(self.pinned), record)

    def replay(self, states: States) -> Ints:
        """Each state alone through the user's runtime, whatever the budget. It must agree with any earlier answer."""
        self._require_valid(states)
        known, actions = self._answers.get(self.space.key(states)), np.empty(len(states), np.int64)
        for row, state in enumerate(states):
            naming = self._naming(state[None])
            actions[row] = self.guard.evaluate(self.encoder.encode(state[None]), naming).actions[0]
            if known[row] not in (ABSENT, actions[row]):
                raise not_deterministic(naming(0))
        return actions

    def between(self, values: Floats) -> Ints | None:
        """The actions for (n, k) readings as they are, on the grid or not; None if the encoding has only the grid."""
        if self.encoder.encode_between(values[:1]) is None:
            return None
        actions = np.empty(len(values), np.int64)
        for start in range(0, len(values), self._most_rows):
            actions[start : start + self._most_rows] = self._between(values[start : start + self._most_rows], False)
        return actions

    def replay_between(self, reading: Floats) -> int:
        """One reading alone through the user's runtime."""
        return int(self._between(reading[None], True)[0])

    def outputs(self, states: States) -> Iterator[Output]:
        """The runtime's batched scores, a batch at a time. Not counted as queries, and near ties are not settled."""
        for batch in self._chunks(states):
            yield self.guard.evaluate(self.encoder.encode(batch), self._naming(batch))

    def values(self, states: States) -> Floats | None:
        """The critic's values, if the policy has one."""
        parts = [self.policy.values(self.encoder.encode(batch)) for batch in self._chunks(states)]
        return None if any(part is None for part in parts) else np.concatenate(parts)  # type: ignore[arg-type]

    def resume(self, checkpoint: Journal) -> int:
        """Take over a checkpoint's answers and add to it from now on. Returns how many it held.

        Unless `pinned`, each is asked again when it is needed, outside the budget, and only the new answer counts.
        """
        records = checkpoint.read(self._answers_key(True))
        if not self.pinned:
            records += checkpoint.read(self._answers_key(False))
        stored, samples, total = self._answers if self.pinned else StateMap(self.space), [], 0
        for data in records:
            rows = np.frombuffer(data, "<i4").reshape(-1, len(self.space) + 1).astype(np.int64)
            samples.append(rows[:: max(1, len(rows) // _RECHECKED)].copy())
            keys = self.space.key(rows[:, :-1])
            new = stored.get(keys) == ABSENT
            stored.add(keys[new], rows[new, -1])
            total += int(new.sum())
        if total and not self.pinned:
            self._paid_for = stored
        elif total:  # another release of the policy's runtime may round differently
            rows = np.concatenate(samples)
            rows = rows[:: max(1, len(rows) // _RECHECKED)]
            if (self.fresh_actions(rows[:, :-1]) != rows[:, -1]).any():
                raise InputError("The policy no longer acts as the checkpoint recorded. Use a new checkpoint file.")
        self.checkpoint = checkpoint
        return total

    def _answers_key(self, pinned: bool) -> bytes:
        """Two keys, since a policy that is not pinned may share its hash with one that is, as a hook leaves it."""
        return key_of(b"answers" if pinned else b"unpinned answers", self.policy.sha256.encode())

    def _answered(self, states: States) -> Iterator[tuple[slice, Ints]]:
        done, total = 0, len(states)
        while done < total:
            self.budget.tick()
            rows = int(min(total - done, self.budget.queries_left))
            if self.parallel is not None and self.parallel.wanted(rows):
                yield from self.parallel.answers(self, states[: done + rows], done, self._rows)
                done += rows
                continue
            rows = int(max(1, min(self._rows, total - done, self.budget.queries_left)))
            self.budget.spend(rows)
            started = time.monotonic()
            yield slice(done, done + rows), self.fresh_actions(states[done : done + rows])
            done, seconds = done + rows, time.monotonic() - started
            if self.parallel is not None:
                self.parallel.worked(rows, seconds, total)
            affordable = int(rows * _BATCH_SECONDS / max(seconds, 1e-6))
            self._rows = int(np.clip(affordable, 1, min(self._most_rows, max(self._rows, 16 * rows))))

    def _chunks(self, states: States) -> Iterator[States]:
        self._require_valid(states)
        return (states[start : start + self._most_rows] for start in range(0, len(states), self._most_rows))

    def _between(self, values: Floats, alone: bool) -> Ints:
        def observations() -> Observations:
            encoded = self.encoder.encode_between(values)
            if encoded is None:
                raise InternalError(f"The {self.encoder.name} encoding was asked for a state between grid points.")
            return encoded

        def naming(row: int) -> str:
            return ",".join(f"{name}={value}" for name, value in zip(self.space.names, values[row], strict=True))

        if alone:
            return self.guard.evaluate(observations(), naming).actions
        return self.guard.actions(observations, naming)

    def _naming(self, states: States) -> Callable[[int], str]:
        return lambda row: self.space.text(states[row])

    def _require_valid(self, states: States) -> None:
        if not self.space.valid.trivial and not self.space.is_valid(states).all():
            raise InternalError("A search was about to show the policy an invalid state. Please report this.")


@cache
def _numbers(spec: ObservationSpec) -> int:
    return max(1, sum(_numbers(part) for _, part in spec.parts) or int(np.prod(spec.shape)))
