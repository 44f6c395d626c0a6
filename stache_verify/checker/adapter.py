"""The loaded policies and the domain's dynamics, in the plain form that the kernel asks for."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stache_verify.claims.document import VERSION
from stache_verify.claims.numbered_rows import NumberedRows
from stache_verify.claims.rows import Rows
from stache_verify.claims.subject import Subject
from stache_verify.kernel import Rejected, RuntimeMismatch, World
from stache_verify.kernel.arrays import Floats, Ints, Mask, States
from stache_verify.kernel.factors import Dimension
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.kernel.network.wiring import Wiring
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.policies.policy import Output
from stache_verify.policies.recurrent import with_memory
from stache_verify.runtime import threads
from stache_verify.runtime.budget import Undecided
from stache_verify.space.named_states import values_text
from stache_verify.space.observation import Observations
from stache_verify.space.space import Space
from stache_verify.tables.episodes import Episodes
from stache_verify.tables.logs import Log, read_log

_OWN_RERUNS = 1 << 15  # when a task checks its own proof, this many answers are compared with the runtime
_LATER_RERUNS = 256  # after those, this many in each batch


class LoadedPolicy:
    """A loaded policy as the kernel's `TrustedPolicy`.

    The oracle may compute actions from a network's weights. So the first `reruns` of them, and a sample of each later
    batch, are also run in the user's runtime, which must agree. If our own float32 pass stands in for that runtime,
    this mostly repeats the same work, so only the samples are run again, unless answers may come from a checkpoint.
    """

    def __init__(self, subject: Subject, oracle: Oracle, reruns: float = math.inf) -> None:
        self.subject, self.oracle = subject, oracle
        self._reruns = reruns if oracle.guard.stand_in is None or oracle.checkpoint is not None else 0
        self.sha256, self.pinned, self.encoding = oracle.policy.sha256, oracle.policy.pinned, oracle.encoder.name
        self.action_count, self.score_sign = oracle.action_count, oracle.policy.score_sign
        self.history, self.first_memory = oracle.policy.history, oracle.policy.first_memory
        self._from_weights = oracle.policy.network is not None and not oracle.black_box and bool(oracle.heads)

    def act(self, states: States) -> Ints:
        actions = self.oracle.ask(states)
        if self._from_weights and len(states):
            rows = np.unique(self.oracle.space.key(states), return_index=True)[1]
            if len(rows) > (most := max(self._reruns, _LATER_RERUNS)):
                rows = rows[np.linspace(0, len(rows) - 1, int(most)).astype(int)]
            self._reruns -= len(rows)
            # Rerun each mismatch alone, since a batch may settle a near tie differently.
            for row in rows[self.run(states[rows])[0] != actions[rows]]:
                self._require(self.run(states[[row]])[0][0] == actions[row], self.oracle.space.floats(states[[row]]))
        return actions

    def act_alone(self, states: States) -> Ints:
        if not self._from_weights:
            return self.oracle.replay(states)
        return np.array([self.run(state[None])[0][0] for state in states], np.int64)

    def act_on_rows(self, readings: Floats, alone: bool) -> Ints:
        rows = self._rows(readings)
        if alone:
            return np.array([rows.answer(self.oracle, row).action for row in range(len(rows))])
        actions = rows.actions(self.oracle)
        if self._from_weights:
            rounded = rows.rounded_for(self.oracle)
            rerun = self.run(rows.states) if rounded or rows.on_grid.all() else self.run_between(readings)
            for row in np.flatnonzero(rerun[0] != actions).tolist():
                self._require(rows.answer(self.oracle, row).action == actions[row], readings[[row]])
        return actions

    def outputs(self, states: States) -> tuple[Floats, Floats]:
        found = self.oracle.enclose(states)
        return found.low, found.high

    def outputs_alone(self, states: States) -> Floats:
        return self.oracle.replay_outputs(states)

    def outputs_on_rows(self, readings: Floats, alone: bool) -> tuple[Floats, Floats]:
        found = self._rows(readings).outputs(self.oracle)
        return (found.alone(np.arange(len(found))),) * 2 if alone else (found.low, found.high)

    def outputs_between(self, reading: Floats) -> Floats:
        self._observations(reading[None])
        return self.oracle.replay_outputs_between(reading)

    def run(self, states: States) -> tuple[Ints, Floats | None]:
        return _joined(list(self.oracle.outputs(states)))

    def run_between(self, readings: Floats) -> tuple[Ints, Floats | None]:
        observations, space = self._observations(readings), self.oracle.space
        return _joined([self.oracle.guard.estimate(observations, lambda row: values_text(space, readings[row]))])

    def along(self, readings: Floats, episodes: list[list[int]]) -> "LoadedPolicy":
        log = replace(self._log(readings), episodes=Episodes.listed(episodes))
        numbered = NumberedRows.of(replace(self.subject, oracles=(self.oracle,)), log)
        if numbered.log.stopped:
            raise Undecided(numbered.log.stopped)
        return LoadedPolicy(numbered.subject, numbered.subject.oracle, self._reruns)

    def run_with_memory(self, readings: Floats, memory: Floats) -> tuple[Ints, Floats | None, Floats]:
        shown, space = with_memory(self._observations(readings), memory), self.oracle.space
        output: Any = self.oracle.guard.run(shown, lambda row: values_text(space, readings[row]))
        return *_joined([output]), output.memory

    def graph(self, factors: Sequence[Dimension]) -> Wiring:
        return self._wired(self.oracle.wiring, factors)

    def graph_with_memory(self, factors: Sequence[Dimension]) -> Wiring:
        return self._wired(self.oracle.loop_wiring, factors)

    def _wired(self, wiring: Callable[[Space], Wiring], factors: Sequence[Dimension]) -> Wiring:
        axes = (
            replace(ours, size=theirs.size, low=theirs.low, step=theirs.step, numbers=None, real=True)
            if theirs.real
            else ours
            for ours, theirs in zip(self.oracle.space.factors, factors, strict=False)
        )
        plant = self.subject.domain.plant if len(factors) > len(self.oracle.space) else None
        try:
            return wiring(Space(axes) if plant is None else plant.state_space)
        except Unreadable as why:
            raise Rejected(f"a cell is marked bounded, but the policy has no bounds: {why}") from why

    def _log(self, readings: Floats) -> Log:
        space = self.subject.space
        return read_log(dict(zip(space.names, readings.T, strict=True)), space, with_actions=False)

    def _rows(self, readings: Floats) -> Rows:
        if len(rows := Rows.of(self.subject, self._log(readings))) < len(readings):
            raise Rejected("a row is outside the domain")
        return rows

    def _observations(self, readings: Floats) -> Observations:
        if (observations := self.oracle.encoder.encode_between(readings)) is None:
            raise Rejected(f"the {self.encoding} encoding has no meaning between the grid points")
        return observations

    def _require(self, agrees: bool, readings: Floats) -> None:
        if not agrees:
            state = values_text(self.oracle.space, readings[0])
            raise RuntimeMismatch(f"at {state} the policy does not run as its weights say")


def _joined(outputs: list[Output]) -> tuple[Ints, Floats | None]:
    parts = (output.scores if output.controls is None else output.controls for output in outputs)
    scores = [part for part in parts if part is not None]
    return np.concatenate([output.actions for output in outputs]), np.concatenate(scores) if scores else None


class LoadedDynamics:
    """The domain's transitions as the kernel's `TrustedDynamics`."""

    def __init__(self, subject: Subject) -> None:
        self.domain = subject.domain

    def initial(self) -> tuple[States, Floats]:
        return self.domain.require_dynamics("The certificate").initial()

    def step(self, states: States, actions: Ints) -> tuple[Ints, States, Floats, Mask]:
        found = self.domain.require_dynamics("The certificate").step(states, actions)
        return found.source, found.successors, found.probability, found.terminated


def own_world(subject: Subject) -> World:
    """The kernel's World for a task that checks its own proof. It reuses the answers and bounds from the search."""
    policies = [LoadedPolicy(subject, oracle, _OWN_RERUNS) for oracle in subject.oracles]
    dynamics, tick = LoadedDynamics(subject), subject.budget.tick
    return World(
        subject.domain.describe(), VERSION, policies, dynamics, tick, threads.each, ledger=subject.oracle.ledger
    )
