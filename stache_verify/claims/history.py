"""Rebuilding a policy's memory by replaying logged rows. Each is run unbatched, as it was when the policy acted."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stache_verify.claims.rows import written_rows
from stache_verify.claims.subject import Subject
from stache_verify.kernel.arrays import Floats, Ints
from stache_verify.kernel.reading import counted
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.policies.policy import Output
from stache_verify.policies.recurrent import RecurrentPolicy, first_memory, with_memory
from stache_verify.runtime.errors import InputError
from stache_verify.space.named_states import values_text
from stache_verify.tables.logs import Log, read_log


def replayed(oracle: Oracle, log: Log, episodes: Sequence[Ints]) -> Iterator[tuple[int, Floats | None, Output]]:
    """For each row of each episode in turn: its index, the memory before it as a batch of one, and the answer."""
    for rows in episodes:
        memory = first_memory(oracle.policy)
        for row in rows.tolist():
            oracle.budget.tick()
            output = _step(oracle, log, row, memory)
            yield row, memory, output
            memory = output.memory


def _step(oracle: Oracle, log: Log, row: int, memory: Floats | None) -> Output:
    """Run the policy on one row. If the encoding takes only grid states, the policy sees the nearest grid state."""
    observations = oracle.encoder.encode_between(log.values[[row]])
    if observations is None and log.outside[row]:
        raise InputError(
            f"{log.label}, {log.place(row)}: the row is outside the domain, so the {oracle.encoder.name} encoding has "
            "no observation for it, and the policy's memory after it is unknown. Widen the domain."
        )
    shown = with_memory(oracle.encoder.encode(log.states[[row]]) if observations is None else observations, memory)
    return oracle.guard.run(shown, lambda _: values_text(oracle.space, log.values[row]))


def after_history(subject: Subject, values: Floats) -> Subject:
    """The subject after its one policy has seen these rows. The memory is then fixed, so only the state matters."""
    oracle, policy, space = subject.oracle, subject.oracle.policy, subject.space
    if not isinstance(policy, RecurrentPolicy):
        raise InputError("A history is for a policy with memory, and this one has none.")
    memory: Any = first_memory(policy)
    if len(values):
        log = replace(read_log(dict(zip(space.names, values.T, strict=True)), space), label="The history")
        with subject.budget.unmetered():
            for _, _, output in replayed(oracle, log, [np.arange(len(values))]):
                memory = output.memory
    if not np.isfinite(memory).all():
        raise InputError("After the history, the policy's memory is not finite. Check the rows and their units.")
    held = policy.after(written_rows(space, values), memory[0])
    when = f"after the {counted(len(values), 'row')} of its history" if len(values) else "at an episode's first step"
    held.assume(f"The memory is held as it is {when}. Only this step's state varies.")
    remade = Oracle(space, oracle.encoder, held, oracle.action_count, subject.budget, oracle.black_box)
    return replace(subject, oracles=(remade,))


def with_recorded_history(subject: Subject, identity: dict[str, Any]) -> Subject:
    """The subject after the history that a certificate records for its policy, if it records one."""
    if "history" not in identity:
        return subject
    columns = identity["history"]
    values = read_log(columns, subject.space).values if any(columns.values()) else np.zeros((0, len(subject.space)))
    return after_history(subject, values)
