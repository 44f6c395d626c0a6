"""Policies with memory, compared on rows. Each replays its own memory along the same episodes."""

from dataclasses import replace
from fractions import Fraction
from typing import Any

from stache_verify.claims.numbered_rows import NumberedRows, replay_assumption
from stache_verify.claims.rows import ROUNDED, Rows
from stache_verify.claims.subject import Subject
from stache_verify.kernel.language.conditions import Condition
from stache_verify.tables.logs import Log
from stache_verify.tasks.diff.comparisons import Comparison, listed, over_rows


def over_log(
    subject: Subject, when: Condition, source: Log, stopped: str | None = None, limit: Fraction | None = None
) -> Comparison:
    """Like `over_rows`, but the policies may have memory.

    The proof then lists every row, since rows outside the scope also change the memory.
    """
    if not subject.has_memory:
        return over_rows(subject, when, source, stopped, limit)
    numbered = NumberedRows.of(subject, source)
    found = over_rows(numbered.subject, when, numbered.log, stopped or numbered.log.stopped, limit)

    def own(changed: Any) -> Any:
        return changed and replace(changed, state={name: changed.state[name] for name in subject.space.names})

    proof = found.proof if isinstance(found.proof, str) else listed(subject.space, source.values)
    if not isinstance(proof, str) and isinstance(found.members, Rows):
        episodes = [rows.tolist() for rows in numbered.episodes]
        proof |= {"episodes": episodes, "compared": found.members.states[:, -1].tolist()}
    rounded = [ROUNDED] if ROUNDED in found.assumptions else []
    return replace(
        found,
        tally=replace(found.tally, parts=[(states[:, :-1], actions) for states, actions in found.tally.parts]),
        witness=own(found.witness),
        seed=None,
        proof=proof,
        assumptions=[*subject.assumptions(grid=False), *rounded, replay_assumption(len(numbered.episodes))],
        moves=found.moves and found.moves._replace(witness=own(found.moves.witness)),
        numbered=numbered.subject,
    )
