"""The oracle: the one way to ask a policy about states. It batches, keeps to the budget and remembers answers."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from stache_verify.kernel.arrays import BATCH, Array, Floats, Ints, States
from stache_verify.kernel.language.outputs import Outputs
from stache_verify.kernel.network.graph import Network, Unreadable
from stache_verify.kernel.network.ledger import Ledger
from stache_verify.kernel.network.wiring import Wiring
from stache_verify.network.remembered import freed
from stache_verify.network.wiring import wire
from stache_verify.policies.oracle.memory import ActionMemory, Memory, RangeMemory
from stache_verify.policies.oracle.near_ties import NearTieGuard
from stache_verify.policies.oracle.parallel import ParallelAnswers
from stache_verify.policies.oracle.ranges import OutputRanges, not_repeatable
from stache_verify.policies.policy import Output, Policy
from stache_verify.policies.recurrent import RecurrentPolicy
from stache_verify.runtime.budget import Budget
from stache_verify.runtime.errors import InputError, InternalError
from stache_verify.runtime.journal import Journal, key_of
from stache_verify.runtime.workers.team import Team
from stache_verify.space.actions import Answer
from stache_verify.space.observation import Encoder, Observations
from stache_verify.space.space import Space
from stache_verify.space.statemap import ABSENT

_BATCH_NUMBERS = 1 << 22  # the most numbers in one batch of observations
_BATCH_SECONDS = 0.25  # the time aimed at for a batch, so that time limits and checkpoints keep up with a slow policy
_REMEMBERED_BYTES = 128 << 20  # the cache's limit: about forty million states, if their ranks are close together
_RECHECKED = 64  # about how many of a checkpoint's trusted answers are queried again, as a spot check

# Prefixes of checkpoint keys, which separate answers that are stored for the same policy hash. For example, a torch
# hook leaves the hash unchanged but makes the policy not `pinned`. A policy that mixes the rows of a batch has its own
# prefix, since release 0.1.0 stored its batched answers, which may be wrong, under _PINNED.
_UNPINNED, _PINNED, _PINNED_BY_ROW = b"", b"pinned ", b"pinned, row by row "

M = TypeVar("M", bound=Memory)


class Oracle:
    def __init__(
        self, space: Space, encoder: Encoder, policy: Policy, action_count: int | None, budget: Budget, black_box: bool
    ) -> None:
        self.space, self.encoder, self.policy, self.budget, self.black_box = space, encoder, policy, budget, black_box
        self.action_count = action_count or policy.action_count
        self.guard = NearTieGuard(policy, self.action_count, black_box, budget)
        self.queries = 0  # states that the policy was asked about in this run; distinct, unless it `forgot` some
        self.forgot = False  # whether a full cache was ever dropped
        # Whether a checkpoint's hashes cover all that decides an answer. If not, nothing in it is taken on trust.
        self.pinned = policy.pinned and encoder.pinned
        self.checkpoint: Journal | None = None
        self.team = Team()  # has no workers, until a task replaces it
        self.parallel: ParallelAnswers | None = None  # set together with `team`, to send batches to its workers
        # Given a budget, makes an oracle like this one with an empty cache. It can be sent to another process.
        self.blank = partial(Oracle, space, encoder, policy, action_count, black_box=black_box)
        self.ledger = Ledger()  # the bounds that the kernel has computed for searches on this policy
        self.ranges = OutputRanges(self.guard)
        self._actions, self._outputs = ActionMemory(space), RangeMemory(space)
        self._most_rows = int(np.clip(_BATCH_NUMBERS // encoder.spec.numbers, 1, BATCH))
        self._rows = min(16, self._most_rows)

    @property
    def heads(self) -> tuple[int, ...]:
        """How many scores each head has. A plain action is one head, and a controller has none."""
        if self.policy.control_count is not None:
            return ()
        return self.policy.head_sizes or (self.action_count or 0,)

    @property
    def _width(self) -> int:
        return self.policy.control_count or sum(self.heads)

    def wiring(self, space: Space | None = None) -> Wiring:
        """The network joined to its encoding, on this space or its real-valued version `space`. Raises Unreadable."""
        if self.policy.first_memory is not None:
            raise Unreadable("it has memory, which a state does not hold")
        return wire(self._network(), self.encoder, space or self.space)

    def memory_wiring(self, space: Space, with_next: bool = False) -> Wiring:
        """As `wiring`, for a policy with memory. The memory is the network's last inputs, and is wired to zeros.

        `with_next` adds the next memory to the network's outputs.
        """
        self._network()
        if not isinstance(policy := self.policy, RecurrentPolicy):
            raise InternalError("The memory of a policy that has none was asked for. Please report this.")
        wirings = [wire(network, self.encoder, space) for network in policy.networks(with_next)]
        first, more = wirings[0], (0, len(policy.first_memory))
        if any(wiring.matrix.shape != first.matrix.shape for wiring in wirings):
            raise Unreadable("its memory and its output take the observation in different ways")
        network = freed([wiring.network for wiring in wirings], *policy.sizes)
        return replace(
            first, network=network, offset=np.pad(first.offset, more), matrix=np.pad(first.matrix, ((0, 0), more))
        )

    def loop_wiring(self, space: Space) -> Wiring:
        """The wiring for a closed loop. Any memory is added to the state, and its next value to the outputs."""
        if (memory := self.policy.first_memory) is None:
            return self.wiring(space)
        wiring, size = self.memory_wiring(space, with_next=True), len(memory)
        matrix = np.vstack((wiring.matrix, np.eye(size, len(wiring.offset), len(wiring.offset) - size)))
        linear = np.append(wiring.linear, len(space) + np.arange(size))
        return replace(wiring, matrix=matrix, linear=linear, first_memory=tuple(memory.tolist()))

    def _network(self) -> Network:
        if self.black_box:
            raise Unreadable("--black-box was given")
        if self.policy.network is None:
            raise Unreadable(self.policy.unreadable)
        return self.policy.network

    def ask(self, states: States) -> Ints:
        """The action in each valid state. Raises Undecided when the budget ends; answers so far are kept."""
        self._actions = self._with_room(self._actions)
        return self._recall(self._actions, states)

    def enclose(self, states: States) -> Outputs:
        """Bounds on the scores or controls in each valid state. It keeps to the budget as `ask` does."""
        if not len(states):
            return Outputs.exactly(np.zeros((0, self._width)))
        memory = self._outputs = self._with_room(self._outputs)
        rows = self._recall(memory, states)
        low, high = memory.ranges[rows].transpose(1, 0, 2)
        return Outputs(low, high, lambda chosen: self._settle(memory, states[chosen], rows[chosen]))

    def fresh(self, kind: bytes, states: States) -> Array:
        """Query one batch, uncounted and uncached. `kind` is the `name` of `ActionMemory` or of `RangeMemory`."""
        self._require_valid(states)
        answer = self.guard.actions if kind == ActionMemory.name else self.ranges.enclose
        return answer(lambda: self.encoder.encode(states), self._naming(states))

    def replay_outputs(self, states: States) -> Floats:
        """As `replay`, for the scores or controls."""
        return self._replay_outputs(self._outputs, states)

    def _replay_outputs(self, memory: RangeMemory, states: States) -> Floats:
        self._require_valid(states)
        rows, naming = memory.numbers.get(self.space.key(states)), self._naming(states)
        values = [self.ranges.alone(self.encoder.encode(state[None]), 0, self._naming(state[None])) for state in states]
        for place, (row, own) in enumerate(zip(rows.tolist(), values, strict=True)):
            if row != ABSENT:
                low, high = memory.ranges[row]
                if ((own < low) | (own > high)).any():
                    raise not_repeatable(naming(place))
                memory.ranges[row] = own
        return np.array(values).reshape(len(states), -1 if len(states) else self._width)

    def answer(self, state: States, scores: bool = False) -> Answer:
        """Replay one state: its action or its controls, and also its scores if `scores` is set."""
        if self.policy.control_count is not None:
            return Answer(0, tuple(self.replay_outputs(state[None])[0].tolist()))
        outputs = tuple(self.replay_outputs(state[None])[0].tolist()) if scores else ()
        return Answer(int(self.replay(state[None])[0]), outputs)

    def answer_between(self, reading: Floats, scores: bool = False) -> Answer:
        """As `answer`, for one row of factor values that may lie between grid points."""
        if self.policy.control_count is not None:
            return Answer(0, tuple(self.replay_outputs_between(reading).tolist()))
        return Answer(
            self.replay_between(reading), tuple(self.replay_outputs_between(reading).tolist()) if scores else ()
        )

    def replay(self, states: States) -> Ints:
        """Run each state alone in the user's runtime, outside the budget. Raises if a cached answer differs."""
        self._require_valid(states)
        known, actions = self._actions.numbers.get(self.space.key(states)), np.empty(len(states), np.int64)
        for row, state in enumerate(states):
            naming = self._naming(state[None])
            actions[row] = self.guard.evaluate(self.encoder.encode(state[None]), naming).actions[0]
            if known[row] not in (ABSENT, actions[row]):
                raise self.two_answers(state)
        return actions

    def two_answers(self, state: States) -> InputError:
        return self.guard.two_answers(lambda: self.encoder.encode(state[None]), self._naming(state[None]))

    def between(self, values: Floats) -> Ints | None:
        """The actions for (n, k) factor values that may lie between grid points; None if those cannot be encoded."""
        if self.encoder.encode_between(values[:1]) is None:
            return None
        actions = np.empty(len(values), np.int64)
        for start in range(0, len(values), self._most_rows):
            actions[start : start + self._most_rows] = self._between(values[start : start + self._most_rows], False)
        return actions

    def replay_between(self, reading: Floats) -> int:
        """As `replay`, for one row of factor values that may lie between grid points."""
        return int(self._between(reading[None], True)[0])

    def enclose_between(self, values: Floats) -> Outputs:
        """As `between`, for bounds on the scores or controls. The encoding must accept values off the grid."""
        batches = (values[start : start + self._most_rows] for start in range(0, len(values), self._most_rows))
        low, high = np.concatenate([self.ranges.enclose(*self._shown(batch)) for batch in batches]).transpose(1, 0, 2)
        return Outputs(low, high, lambda rows: np.array([self.replay_outputs_between(row) for row in values[rows]]))

    def replay_outputs_between(self, reading: Floats) -> Floats:
        observations, naming = self._shown(reading[None])
        return self.ranges.alone(observations(), 0, naming)

    def batched_outputs(self, space: Space, states: States) -> Floats:
        """The scores or controls from batches, only for ranking states. `space` is ours or its real-valued form."""
        parts = []
        for start in range(0, len(states), self._most_rows):
            self.budget.spend(len(batch := states[start : start + self._most_rows]))
            if space.has_reals:
                observations, naming = self._shown(space.floats(batch))
                parts.append(self.ranges.batched(observations(), naming))
            else:
                self._require_valid(batch)
                parts.append(self.ranges.batched(self.encoder.encode(batch), self._naming(batch)))
        return np.concatenate(parts)

    def outputs(self, states: States) -> Iterator[Output]:
        """The policy's batched scores, a batch at a time. Not counted as queries, and near ties are not settled."""
        for batch in self._chunks(states):
            yield self.guard.estimate(self.encoder.encode(batch), self._naming(batch))

    def values(self, states: States) -> Floats | None:
        """The critic's values, if the policy has one."""
        parts = [self.policy.values(self.encoder.encode(batch)) for batch in self._chunks(states)]
        return None if any(part is None for part in parts) else np.concatenate(parts)  # type: ignore[arg-type]

    def resume(self, checkpoint: Journal) -> int:
        """Take over a checkpoint's answers and add to it from now on. Returns how many it held.

        An answer is trusted only if this oracle is `pinned`, and so was the oracle that stored it. Any other is asked
        again when it is needed, outside the budget, and only the new answer counts.
        """
        total = self._resume(self._actions, checkpoint) + self._resume(self._outputs, checkpoint)
        self.checkpoint = checkpoint
        return total

    @property
    def asks_again(self) -> bool:
        """Whether the checkpoint held answers that are not trusted."""
        return self._actions.paid_for is not None or self._outputs.paid_for is not None

    def checkpoint_key(self, name: bytes) -> bytes:
        """The key under which this oracle stores records of this name in a checkpoint."""
        origin = _UNPINNED if not self.pinned else _PINNED_BY_ROW if self.policy.mixes_rows else _PINNED
        return key_of(origin + name, self.policy.sha256.encode())

    def stored(self, checkpoint: Journal, name: bytes) -> Iterator[tuple[bool, list[bytes]]]:
        """Yield (whether they are trusted, the records) for this `name` and policy hash, under each key prefix."""
        for origin in (_PINNED_BY_ROW, _PINNED, _UNPINNED):
            key = key_of(origin + name, self.policy.sha256.encode())
            yield self.pinned and key == self.checkpoint_key(name), checkpoint.read(key)

    def _resume(self, memory: Memory, checkpoint: Journal) -> int:
        doubtful, samples, total = type(memory)(self.space), [], 0
        for trusted, records in self.stored(checkpoint, memory.name):
            stored = memory if trusted else doubtful
            for states, answers in map(memory.read, records):
                keys = self.space.key(states)
                new = stored.numbers.get(keys) == ABSENT
                stored.keep(keys[new], answers[new])
                total += int(new.sum())
                if stored is memory:
                    some = slice(None, None, max(1, len(states) // _RECHECKED))
                    samples.append((states[some].copy(), answers[some].copy()))
                else:
                    memory.paid_for = doubtful.numbers
        if samples:  # another release of the policy's runtime may round differently
            states, answers = map(np.concatenate, zip(*samples, strict=True))
            some = slice(None, None, max(1, len(states) // _RECHECKED))
            if not memory.agree(self.fresh(memory.name, states[some]), answers[some]):
                raise InputError("The policy no longer acts as the checkpoint recorded. Use a new checkpoint file.")
        return total

    def _with_room(self, memory: M) -> M:
        """Drop a full cache, unless there is a query limit or a checkpoint: then no state may be queried twice."""
        if memory.growth <= _REMEMBERED_BYTES or self.budget.max_queries is not None or self.checkpoint is not None:
            return memory
        self.forgot = True
        return type(memory)(self.space)

    def _recall(self, memory: Memory, states: States) -> Ints:
        """The number that `memory` stores for each state, after querying the states that it lacks."""
        keys = self.space.key(states)
        order = np.argsort(keys)
        keys = keys[order]
        first = np.ones(len(keys), bool)
        first[1:] = keys[1:] != keys[:-1]
        keys, rows = keys[first], order[first]
        numbers = memory.numbers.get(keys)
        new = np.flatnonzero(numbers == ABSENT)
        if memory.paid_for is not None:
            paid = memory.paid_for.get(keys[new]) != ABSENT
            again, new = new[paid], new[~paid]
            with self.budget.unmetered():
                for part, found in self._answered(memory.name, states[rows[again]]):
                    numbers[again[part]] = memory.keep(keys[again[part]], found)
        unknown = states[rows[new]]
        for part, found in self._answered(memory.name, unknown):
            numbers[new[part]] = memory.keep(keys[new[part]], found)
            self.queries += len(found)
            if self.checkpoint is not None:
                self.checkpoint.append(self.checkpoint_key(memory.name), memory.record(unknown[part], found))
        ordered = np.empty(len(states), np.int64)
        ordered[order] = numbers[np.cumsum(first) - 1]
        return ordered

    def _settle(self, memory: RangeMemory, states: States, rows: Ints) -> Floats:
        """Exact outputs for the states whose ranges are in these rows, by running each alone at most once."""
        for state, row in zip(states, rows.tolist(), strict=True):
            low, high = memory.ranges[row]
            if (low != high).any():
                self.budget.tick()
                self._replay_outputs(memory, state[None])
                self.guard.near_ties += 1
        return memory.ranges[rows, 0]

    def _answered(self, kind: bytes, states: States) -> Iterator[tuple[slice, Array]]:
        """Query the states in batches, here or on workers, within the budget. Yields (rows, their answers)."""
        done, total = 0, len(states)
        while done < total:
            self.budget.tick()
            rows = int(min(total - done, self.budget.queries_left))
            if self.parallel is not None and self.parallel.wanted(rows):
                yield from self.parallel.answers(self, kind, states[: done + rows], done, self._rows)
                done += rows
                continue
            rows = int(max(1, min(self._rows, total - done, self.budget.queries_left)))
            self.budget.spend(rows)
            started = time.monotonic()
            yield slice(done, done + rows), self.fresh(kind, states[done : done + rows])
            done, seconds = done + rows, time.monotonic() - started
            if self.parallel is not None:
                self.parallel.worked(rows, seconds, total)
            affordable = int(rows * _BATCH_SECONDS / max(seconds, 1e-6))
            self._rows = int(np.clip(affordable, 1, min(self._most_rows, max(self._rows, 16 * rows))))

    def _chunks(self, states: States) -> Iterator[States]:
        self._require_valid(states)
        return (states[start : start + self._most_rows] for start in range(0, len(states), self._most_rows))

    def _between(self, values: Floats, alone: bool) -> Ints:
        observations, naming = self._shown(values)
        return (
            self.guard.evaluate(observations(), naming).actions if alone else self.guard.actions(observations, naming)
        )

    def _shown(self, values: Floats) -> tuple[Callable[[], Observations], Callable[[int], str]]:
        """What `NearTieGuard` needs for these factor values: functions that make the observations and name a row."""

        def observations() -> Observations:
            encoded = self.encoder.encode_between(values)
            if encoded is None:
                raise InternalError(f"The {self.encoder.name} encoding was asked for a state between grid points.")
            return encoded

        def naming(row: int) -> str:
            return ",".join(f"{name}={value}" for name, value in zip(self.space.names, values[row], strict=True))

        return observations, naming

    def _naming(self, states: States) -> Callable[[int], str]:
        return lambda row: self.space.text(states[row])

    def _require_valid(self, states: States) -> None:
        if not self.space.valid.trivial and not self.space.is_valid(states).all():
            raise InternalError("A search was about to show the policy an invalid state. Please report this.")
