"""A log of a policy with memory, as a question about states: each row's number is one more factor.

That factor never changes, and selects the memory that the policy had in the row. So the action depends only on the
extended state, as for a policy without memory, and every engine can take many rows at once.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from stache_verify.claims.history import replayed
from stache_verify.claims.subject import Subject
from stache_verify.kernel.arrays import Floats, Ints, States
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.kernel.network.wiring import Recalled, Wiring
from stache_verify.kernel.reading import counted
from stache_verify.network.remembered import MEMORY, OBSERVED
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.policies.recurrent import first_memory, with_memory
from stache_verify.runtime.budget import STOPS, Budget
from stache_verify.runtime.pace import Pace
from stache_verify.space.factor import Factor
from stache_verify.space.observation import Encoder, Observations, ObservationSpec
from stache_verify.space.space import Space
from stache_verify.tables.logs import Log


@dataclass(frozen=True)
class NumberedRows:
    subject: Subject  # its last factor is the row's number, from 1
    log: Log  # has a column for that factor. If time ran out during the replay, only the first rows are kept
    episodes: list[Ints]  # the rows of each episode, in the order in which they were replayed

    @staticmethod
    def of(subject: Subject, log: Log) -> "NumberedRows":
        episodes = log.whole_episodes() if len(log.lines) else []
        memories, log = _memories(subject, log, episodes)
        space, name, codes = subject.space, "log_row", np.arange(len(log.lines))
        while name in (*space.names, *space.shorthands):
            name += "_"
        number = Factor.numerical(name, 1, max(len(codes), 1), real=False)
        domain = subject.domain.with_other_states(Space((*space.factors, number), space.valid_text, space.shorthands))
        oracles = []
        for plain, table in zip(subject.oracles, memories, strict=True):
            oracles.append(_RowOracle(plain, domain.space, table, subject.budget))
            oracles[-1].team = plain.team
        values, states = np.column_stack((log.values, codes + 1.0)), np.column_stack((log.states, codes))
        wider = replace(subject, domain=domain, oracles=tuple(oracles))
        return NumberedRows(wider, replace(log, values=values, states=states), episodes)


def replay_assumption(episodes: int) -> str:
    return (
        f"The memory is replayed along the true rows of {counted(episodes, 'episode')}. "
        "What is said of a row holds with that memory, so it leaves out errors in earlier rows."
    )


def _memories(subject: Subject, log: Log, episodes: list[Ints]) -> tuple[list[Floats | None], Log]:
    """Each policy's memory before each row, and the log, cut short if the replay takes half of the time left."""
    budget, count = subject.budget, len(log.lines)
    tables = [first_memory(oracle.policy, max(count, 1)) for oracle in subject.oracles]
    walks = [(replayed(o, log, episodes), t) for o, t in zip(subject.oracles, tables, strict=True) if t is not None]
    done = np.zeros(count, bool)
    budget.stage("replaying the memory")
    try:
        with budget.sharing(0.5), budget.following(Pace(count, "rows")) as pace:
            for _ in range(count if walks else 0):
                for walk, table in walks:
                    row, memory, _ = next(walk)
                    table[[row]] = memory
                done[row] = True
                pace.advance()
    except STOPS as stop:
        count = int(done.argmin())
        return tables, log.head(count, f"{budget.stopped_by(stop)} after the memory was replayed for {count:,} rows")
    return tables, log


class _RowEncoder(Encoder):
    """Adds the row's memory to the observation. `memories` is None if only the other policy of a `diff` has memory."""

    def __init__(self, inner: Encoder, memories: Floats | None) -> None:
        self.inner, self.memories, self.name, self.spec = inner, memories, inner.name, inner.spec
        if memories is not None:
            parts = (
                *(inner.spec.parts or [(OBSERVED, inner.spec)]),
                (MEMORY, ObservationSpec("array", memories.shape[1:])),
            )
            self.spec = ObservationSpec("dict", parts=parts)

    def encode(self, states: States) -> Observations:
        return self._with_memory(self.inner.encode(states[:, :-1]), states[:, -1])

    def encode_between(self, values: Floats) -> Observations | None:
        seen = self.inner.encode_between(values[:, :-1])
        return None if seen is None else self._with_memory(seen, values[:, -1].astype(np.int64) - 1)

    def _with_memory(self, seen: Observations, rows: Ints) -> Observations:
        return with_memory(seen, None if self.memories is None else self.memories[rows])


class _RowOracle(Oracle):
    """Asks the policy of `plain` about states that end in a row's number."""

    def __init__(self, plain: Oracle, space: Space, memories: Floats | None, budget: Budget) -> None:
        encoder = _RowEncoder(plain.encoder, memories)
        super().__init__(space, encoder, plain.policy, plain.action_count, budget, plain.black_box)
        self._plain, self._memories = plain.blank(Budget()), memories
        self.blank = cast(Any, partial(_RowOracle, self._plain, space, memories))

    def wiring(self, space: Space | None = None) -> Wiring:
        if (memories := self._memories) is None:
            raise Unreadable("it is compared row by row with a policy that has memory")
        wiring = self._plain.memory_wiring(Space((space or self.space).factors[:-1]))
        places = np.arange(len(wiring.offset))[-memories.shape[1] :]
        return replace(wiring, recalled=Recalled(len(self.space) - 1, places, memories))
