"""A log of a policy with memory, as a question about states: each row's number is one more factor.

That factor never changes, and stands for the memory that the policy had in the row. So the policy is an ordinary one on
the wider states, and every engine can take many rows at once.
"""

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from stache_verify.claims.history import replayed
from stache_verify.claims.subject import Subject
from stache_verify.kernel.arrays import Floats, States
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

logger = logging.getLogger("stache_verify")


@dataclass(frozen=True)
class NumberedRows:
    subject: Subject  # its last factor is the row's number, from 1
    log: Log  # with that factor. If the time ended during the replay, it has only the first rows
    assumption: str

    @staticmethod
    def of(subject: Subject, log: Log) -> "NumberedRows":
        episodes = log.whole_episodes() if len(log.lines) else []
        memories, log = _memories(subject, log, episodes)
        space, name = subject.space, "log_row"
        while name in (*space.names, *space.shorthands):
            name += "_"
        number = Factor.numerical(name, 1, len(memories), real=False)
        domain = subject.domain.without_steps(Space((*space.factors, number), space.valid_text, space.shorthands))
        oracle = _RowOracle(subject.oracle, domain.space, memories, subject.budget)
        if subject.oracle.checkpoint is not None:
            logger.warning("The answers of a policy with memory depend on the log, and are not kept in a checkpoint.")
        oracle.team, codes = subject.oracle.team, np.arange(len(log.lines))
        wider = replace(
            log, values=np.column_stack((log.values, codes + 1)), states=np.column_stack((log.states, codes))
        )
        assumption = (
            f"The memory is replayed along the true rows of {counted(len(episodes), 'episode')}. "
            "What is said of a row holds with that memory, so it leaves out errors in earlier rows."
        )
        return NumberedRows(replace(subject, domain=domain, oracles=(oracle,)), wider, assumption)


def _memories(subject: Subject, log: Log, episodes: list[Any]) -> tuple[Floats, Log]:
    """The memory before each row, and the log up to the first row that half of the time left did not reach."""
    budget, memories = subject.budget, first_memory(subject.oracle.policy, max(len(log.lines), 1))
    done = np.zeros(len(log.lines), bool)
    assert memories is not None
    budget.stage("replaying the memory")
    try:
        with budget.sharing(0.5), budget.following(Pace(len(done), "rows")) as pace:
            for row, memory, _ in replayed(subject.oracle, log, episodes):
                memories[[row]], done[row] = memory, True
                pace.advance()
    except STOPS as stop:
        count = int(done.argmin())
        return memories, log.head(count, f"{budget.stopped_by(stop)} after the memory was replayed for {count:,} rows")
    return memories, log


class _RowEncoder(Encoder):
    def __init__(self, inner: Encoder, memories: Floats) -> None:
        self.inner, self.memories, self.name = inner, memories, inner.name
        memory = ObservationSpec("array", memories.shape[1:])
        self.spec = ObservationSpec("dict", parts=(*(inner.spec.parts or [(OBSERVED, inner.spec)]), (MEMORY, memory)))

    def encode(self, states: States) -> Observations:
        return with_memory(self.inner.encode(states[:, :-1]), self.memories[states[:, -1]])

    def encode_between(self, values: Floats) -> Observations | None:
        seen = self.inner.encode_between(values[:, :-1])
        return None if seen is None else with_memory(seen, self.memories[values[:, -1].astype(np.int64) - 1])


class _RowOracle(Oracle):
    def __init__(self, plain: Oracle, space: Space, memories: Floats, budget: Budget) -> None:
        encoder = _RowEncoder(plain.encoder, memories)
        super().__init__(space, encoder, plain.policy, plain.action_count, budget, plain.black_box)
        self._plain, self._memories = plain.blank(Budget()), memories
        self.blank = partial[Oracle](_RowOracle, self._plain, space, memories)

    def wiring(self, space: Space | None = None) -> Wiring:
        wiring, memories = self._plain.memory_wiring(Space((space or self.space).factors[:-1])), self._memories
        places = np.arange(len(wiring.offset))[-memories.shape[1] :]
        return replace(wiring, recalled=Recalled(len(self.space) - 1, places, memories))
