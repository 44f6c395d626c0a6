"""All minimal sufficient and contrastive sets, by their duality (Ignatiev, Narodytska, Asher and Marques-Silva, 2020).

Each family is the minimal hitting sets of the other. So Z3 proposes a smallest set that hits the contrastive sets so
far. If a cover proves it sufficient, it is minimal. If not, the counterexample shrinks to a new contrastive set.

Unlike theirs, our test of a set may not end in time. So each set first gets a short try, and the hard ones wait until
nothing else is left.

A checkpoint gets the outcome of each try. A resumed search takes the same path again, and its budget starts only at the
first set that has no record. The checker confirms resumed sets like new ones.
"""

import json
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from stache_verify.claims.document import Json
from stache_verify.engines.branch.tree import Entry
from stache_verify.engines.exhaustive.question import Question
from stache_verify.engines.goals.sufficiency import FULL, SHORT, CoverEffort, Surroundings, TooLong, Trial
from stache_verify.engines.reasons.hitting_sets import Factors, HittingSets
from stache_verify.kernel.arrays import States
from stache_verify.runtime.budget import STOPS, Undecided
from stache_verify.runtime.journal import key_of

_PULLS = 32  # states tried on the line from the seed to a witness
_LONG = 4  # after this many sets for each factor, the search secures one small sufficient set in case it is cut short


@dataclass(frozen=True)
class Found:
    """The sets that are proved minimal, smallest first. The two families are complete if `reason` is None."""

    sufficient: list[Factors]
    contrastive: list[Factors]
    best_sufficient: Factors | None  # the smallest that was found, if none is proved minimal
    covers: dict[Factors, list[Entry]]  # for the sufficient sets, and those that prove a contrastive one minimal
    witnesses: dict[Factors, States]  # likewise for contrastive sets: a state that differs from the seed in just those
    tried: int
    cells_bounded: int
    reason: str | None


def find_reasons(question: Question, around: Surroundings, about: Json) -> Found:
    """`about` identifies this question in a checkpoint, together with the policy and the domain."""
    search, reason = _Search(question, around, about), None
    try:
        with search.replaying:
            search.run()
    except STOPS as stop:
        reason = question.oracle.budget.stopped_by(stop)
    return search.found(reason)


def in_order(held: Factors) -> tuple[int, list[int]]:
    return len(held), sorted(held)


class _Search:
    def __init__(self, question: Question, around: Surroundings, about: Json) -> None:
        self.question, self.around, self.budget = question, around, question.oracle.budget
        self.everything = frozenset(range(len(question.seed)))
        self.open_sets = HittingSets(len(self.everything), self.budget)
        self.covers: dict[Factors, list[Entry]] = {}
        self.witnesses: dict[Factors, States] = {}
        self.too_long: dict[Factors, CoverEffort] = {}  # the greatest effort that failed to decide each set
        self.tried = self.cells_bounded = 0
        self.replaying = ExitStack()  # pauses the budget while the checkpoint is replayed
        name = b"reasons " + json.dumps([about, question.oracle.black_box], sort_keys=True).encode()
        self._key = question.oracle.checkpoint_key(name)

    def run(self) -> None:
        if self.question.oracle.checkpoint is not None:
            self.replaying.enter_context(self.budget.unmetered())
        self._decide(self.everything, FULL)
        postponed: list[Factors] = []
        released = False
        while True:
            self.budget.stage(f"reasons: {self.tried:,} sets tried")
            if (held := self.open_sets.least(postponed)) is not None:
                if not self._settle(held, SHORT):
                    postponed.append(held)
                if not released and (postponed or self.tried > _LONG * len(self.everything)):
                    self._release_towards(held)
                    released = True
            elif not postponed:
                return
            elif waiting := [held for held in postponed if self.too_long[held] != FULL or self._witness(held)]:
                held = min(waiting, key=self.around.size)
                if self._settle(held, FULL):
                    postponed.remove(held)
                    self.open_sets.reopen(held)
            else:
                raise Undecided(self.around.too_large())

    def _settle(self, held: Factors, effort: CoverEffort) -> bool:
        sufficient = self._decide(held, effort)
        if sufficient is False:
            self._shrink(min(self._witness(held), key=in_order))
        return sufficient is not None

    def _decide(self, held: Factors, effort: CoverEffort) -> bool | None:
        """Whether the set is sufficient; None if that takes more than the effort."""
        if self._witness(held):
            return False
        if any(known <= held for known in self.covers):
            return True
        if self.too_long.get(held) in (effort, FULL):
            return None
        self.tried += 1
        outcome = self._outcome(held, effort)
        if "counterexample" in outcome:
            self._keep(np.array(outcome["counterexample"], np.int64))
            return False
        if "cover" not in outcome:
            self.too_long[held] = effort
            return None
        self.covers[held] = outcome["cover"]
        self.open_sets.must_not_include(held)
        return True

    def _outcome(self, held: Factors, effort: CoverEffort) -> Json:
        """`_try`, or its result from the checkpoint, which is reused only if the policy's hash fixes its answers."""
        oracle, key = self.question.oracle, key_of(self._key, json.dumps([sorted(held), effort]).encode())
        if oracle.checkpoint is None:
            return self._try(held, effort)
        if records := oracle.checkpoint.read(key):
            return dict(json.loads(records[0])) if oracle.pinned else self._try(held, effort)
        self.replaying.close()
        outcome = self._try(held, effort)
        oracle.checkpoint.append(key, json.dumps(outcome).encode())
        return outcome

    def _try(self, held: Factors, effort: CoverEffort) -> Json:
        """A cover, a counterexample, or neither if that takes more than the effort."""
        trial = Trial(self.question, self.around, held, effort)
        try:
            cover = trial.cover()
        except TooLong:
            return {}
        finally:
            self.cells_bounded += trial.cells_bounded
        return {"counterexample": trial.counterexample.tolist()} if cover is None else {"cover": cover}

    def _witness(self, held: Factors) -> list[Factors]:
        """The known contrastive sets that are disjoint from `held`. Any of them shows that it is not sufficient."""
        return [moved for moved in self.witnesses if moved.isdisjoint(held)]

    def _keep(self, state: States) -> None:
        """Record a counterexample, after resetting what factors it can to the seed's and moving the rest towards it."""
        seed = self.question.seed
        while True:
            moved = np.flatnonzero(state != seed)
            self.witnesses[frozenset(moved.tolist())] = state
            fewer = np.where(np.arange(len(seed)) == moved[:, None], seed, state)
            if not len(fewer := self._changing(fewer)):
                break
            state = fewer[0]
        numerical = [factor.kind == "numerical" for factor in self.around.space.factors]
        shares = np.where(numerical, np.arange(1, _PULLS + 1)[:, None] / _PULLS, 1)
        state = self._changing(seed + np.rint(shares * (state - seed)).astype(np.int64))[0]
        changed = frozenset(np.flatnonzero(state != seed).tolist())
        self.witnesses[changed] = state
        self.open_sets.must_hit(changed)

    def _changing(self, states: States) -> States:
        states = states[self.around.scope.holds(states)]
        return states[self.question.changes(self.question.ask(states))]

    def _shrink(self, moved: Factors) -> None:
        """Reduce a contrastive set until it needs each of its factors, as far as short tries can tell."""
        for column in sorted(moved):
            held = self.everything - moved | {column}
            if column in moved and self._decide(held, SHORT) is False:
                moved = min(self._witness(held), key=in_order)

    def _release_towards(self, aim: Factors) -> None:
        """Find some small sufficient set, for a run that is cut short: drop factors one by one, those of `aim` last."""
        held = self.everything
        for column in [*sorted(held - aim), *sorted(aim)]:
            if self._decide(held - {column}, SHORT):
                held -= {column}

    def found(self, reason: str | None) -> Found:
        covers, witnesses = sorted(self.covers, key=in_order), sorted(self.witnesses, key=in_order)
        sufficient, needed_witnesses = _proved_minimal(covers, witnesses)
        contrastive, needed_covers = _proved_minimal(witnesses, covers)
        best = covers[0] if covers and not sufficient else None
        return Found(
            sufficient,
            contrastive,
            best,
            {held: self.covers[held] for held in covers if held in needed_covers or held in sufficient or held == best},
            {moved: self.witnesses[moved] for moved in witnesses if moved in needed_witnesses or moved in contrastive},
            self.tried,
            self.cells_bounded,
            reason,
        )


def _proved_minimal(family: list[Factors], other: list[Factors]) -> tuple[list[Factors], set[Factors]]:
    """The sets of `family` that are proved minimal, and the sets of the dual family `other` that prove it.

    A set is minimal if, for each of its factors, some dual set meets it in just that factor.
    """
    minimal, needed = [], set[Factors]()
    for own in family:
        showing = {min(shared): dual for dual in reversed(other) if len(shared := own & dual) == 1}
        if len(showing) == len(own):
            minimal.append(own)
            needed.update(showing.values())
    return minimal, needed
