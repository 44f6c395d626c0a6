"""All minimal sufficient and contrastive sets, by their duality (Ignatiev, Narodytska, Asher and Marques-Silva, 2020).

Each family is the minimal hitting sets of the other. So Z3 proposes a smallest set that hits the contrastive sets so
far. If a cover proves it sufficient, it is minimal. If not, the counterexample shrinks to a new contrastive set.

With a network, attacks do that shrinking, and the sets that withstand an attack are bounded in batches. A complete
search needs no covers but those of the minimal sufficient sets, which also prove the contrastive ones minimal. A small
share of the work goes to other covers, so that a search that is cut short can list contrastive sets too.

Unlike that paper's, our test of a set may not end in time. So each set first gets a short try, and the hard ones wait
until nothing else is left.

A checkpoint gets the outcome of each try. A resumed search takes the same path again, and its budget starts only at the
first set that has no record. The checker confirms resumed sets like new ones.
"""

import json
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from stache_verify.claims.document import Json
from stache_verify.engines.exhaustive.question import Question
from stache_verify.engines.goals.sufficiency import FULL, SHORT, CoverEffort, Surroundings, TooLong, Trial
from stache_verify.engines.reasons.hitting_sets import Factors, HittingSets
from stache_verify.kernel.arrays import States
from stache_verify.kernel.covers.splits import Entry
from stache_verify.kernel.kinds.reasons import showing_minimal
from stache_verify.runtime.budget import STOPS, Undecided
from stache_verify.runtime.journal import key_of

_PULLS = 32  # states tried on the line from the seed to a witness
_LONG = 4  # after trying this many sets per factor, find one small sufficient set in case the search is cut short
_BATCH = 32  # the most sets that are bounded together
_SHARE = 0.1  # the share of tries that may go to proving contrastive sets minimal early, in case of a stop


@dataclass(frozen=True)
class Found:
    """The sets that are proved minimal, smallest first. The two families are complete if `reason` is None."""

    sufficient: list[Factors]
    contrastive: list[Factors]
    best_sufficient: Factors | None  # the smallest that was found, if none is proved minimal
    covers: dict[Factors, list[Entry]]  # for the sufficient sets, and those that prove a contrastive one minimal
    # For the contrastive sets, and those that prove a sufficient one minimal: a state that differs from the seed in
    # just those factors and changes the action.
    witnesses: dict[Factors, States]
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
        self.queued: list[Factors] = []  # sets that withstood an attack, and wait for the next batch of bounds
        self.postponed: list[Factors] = []  # sets that a short try did not decide
        self.unshrunk: list[Factors] = []  # contrastive sets that no covers have been sought for
        self.tried: set[Factors] = set()
        self.cells_bounded = self._tried_in_shrinking = 0
        self._unheld = Trial(question, around, (), FULL)
        self.replaying = ExitStack()  # pauses the budget while the checkpoint is replayed
        name = b"reasons " + json.dumps([about, question.oracle.black_box], sort_keys=True).encode()
        self._key = question.oracle.checkpoint_key(name)

    def run(self) -> None:
        if self.question.oracle.checkpoint is not None:
            self.replaying.enter_context(self.budget.unmetered())
        self._decide(self.everything, FULL)
        released = False
        while True:
            self.budget.stage(f"reasons: {len(self.tried):,} sets tried")
            if len(self.queued) < min(len(self.covers), _BATCH) and (held := self.open_sets.least()) is not None:
                self._take_up(held)
                if not released and (self.postponed or len(self.tried) > _LONG * len(self.everything)):
                    self._release_towards(held)
                    released = True
            elif self.queued:
                self._settle_queued()
            elif not self.postponed:
                return
            elif waiting := [held for held in self.postponed if self.too_long[held] != FULL or self._witness(held)]:
                held = min(waiting, key=self.around.size)
                if self._settle(held, FULL):
                    self.postponed.remove(held)
                    self.open_sets.reopen([held], self.postponed)
            else:
                raise Undecided(self.around.too_large())
            self._shrink_some()

    def _take_up(self, held: Factors) -> None:
        """Settle a proposed set, or put it aside: for the next batch of bounds, or until nothing easier is left."""
        if self._is_for_a_batch(held):
            self.tried.add(held)
            if found := self._outcome([sorted(held), "attack"], lambda: self._attack(held))["counterexamples"]:
                self.unshrunk.append(self._keep(np.array(found[0], np.int64)))
                return
            self.queued.append(held)
        elif self._settle(held, SHORT):
            return
        else:
            self.postponed.append(held)
        self.open_sets.put_aside(held)

    def _settle_queued(self) -> None:
        self._bound_together([held for held in self.queued if not self._witness(held)])
        self.postponed += [held for held in self.queued if not self._settle(held, SHORT)]
        self.open_sets.reopen([held for held in self.queued if held not in self.covers], self.postponed)
        self.queued = []

    def _bound_together(self, sets: list[Factors]) -> None:
        if not sets:
            return
        self.tried.update(sets)
        outcome = self._outcome(list(map(sorted, sets)), lambda: self._try_together(sets))
        for held, cover in zip(sets, outcome["covers"], strict=True):
            if cover is not None:
                self._keep_cover(held, cover)
        for state in np.array(outcome["counterexamples"], np.int64):
            if not self._witness(self.everything - self._moved(state)):
                self._keep(state)

    def _settle(self, held: Factors, effort: CoverEffort) -> bool:
        sufficient = self._decide(held, effort)
        if sufficient is False:
            self.unshrunk.append(min(self._witness(held), key=in_order))
        return sufficient is not None

    def _is_for_a_batch(self, held: Factors) -> bool:
        return held not in self.too_long and self._unheld.suits_bounds(held)

    def _known(self, held: Factors) -> bool | None:
        """Whether the set is sufficient, if the covers and witnesses so far tell."""
        if held in self.covers or any(known <= held for known in self.covers):
            return True
        return False if self._witness(held) else None

    def _decide(self, held: Factors, effort: CoverEffort) -> bool | None:
        """Whether the set is sufficient; None if that takes more than the effort."""
        if (known := self._known(held)) is not None:
            return known
        if self.too_long.get(held) in (effort, FULL):
            return None
        self.tried.add(held)
        outcome = self._outcome([sorted(held), effort], lambda: self._try(held, effort))
        if "counterexample" in outcome:
            self._keep(np.array(outcome["counterexample"], np.int64))
            return False
        if "cover" not in outcome:
            self.too_long[held] = effort
            return None
        self._keep_cover(held, outcome["cover"])
        return True

    def _outcome(self, about: object, attempt: Callable[[], Json]) -> Json:
        """A try's result, or that from the checkpoint, which is reused only if the policy's hash fixes its answers."""
        oracle, key = self.question.oracle, key_of(self._key, json.dumps(about).encode())
        if oracle.checkpoint is None:
            return attempt()
        if records := oracle.checkpoint.read(key):
            return dict(json.loads(records[0])) if oracle.pinned else attempt()
        self.replaying.close()
        outcome = attempt()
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
        return {"counterexample": trial.changed[0].tolist()} if cover is None else {"cover": cover}

    def _attack(self, held: Factors) -> Json:
        return {"counterexamples": self._changing(self.around.suspects([held], self.question.seed))[:1].tolist()}

    def _try_together(self, sets: list[Factors]) -> Json:
        """Each set's cover if a single bound gives one, and counterexamples to some of the others."""
        trial = Trial(self.question, self.around, (), SHORT)
        covers = trial.cover_unsplit(sets)
        self.cells_bounded += trial.cells_bounded
        return {"covers": covers, "counterexamples": trial.changed.tolist()}

    def _keep_cover(self, held: Factors, cover: list[Entry]) -> None:
        self.covers[held] = cover
        self.open_sets.must_not_include(held)

    def _moved(self, state: States) -> Factors:
        return frozenset(np.flatnonzero(state != self.question.seed).tolist())

    def _witness(self, held: Factors) -> list[Factors]:
        """The known contrastive sets that are disjoint from `held`. Any of them shows that it is not sufficient."""
        return [moved for moved in self.witnesses if moved.isdisjoint(held)]

    def _keep(self, state: States) -> Factors:
        """Simplify a counterexample, record it, and return the factors in which it differs from the seed.

        As many factors as possible are reset to the seed's values, and the rest are moved towards them.
        """
        seed = self.question.seed
        while True:
            moved = self._moved(state)
            self.witnesses[moved], columns = state, sorted(moved)
            fewer = self._changing(np.where(np.eye(len(seed), dtype=bool)[columns], seed, state))
            if not len(fewer):
                fewer = self._changing(self.around.suspects([self.everything - moved | {c} for c in columns], state))
            if not len(fewer):
                break
            del self.witnesses[moved]
            state = fewer[0]
        numerical = [factor.kind == "numerical" for factor in self.around.space.factors]
        shares = np.where(numerical, np.arange(1, _PULLS + 1)[:, None] / _PULLS, 1)
        state = self._changing(seed + np.rint(shares * (state - seed)).astype(np.int64))[0]
        changed = self._moved(state)
        self.witnesses[changed] = state
        self.open_sets.must_hit(changed)
        return changed

    def _changing(self, states: States) -> States:
        states = states[self.around.scope.holds(states)]
        return states[self.question.changes(self.question.ask(states))]

    def _shrink_some(self) -> None:
        """Shrink a share of the contrastive sets; all of them if the policy is a black box or a set was postponed."""
        allowed = _LONG * len(self.everything) + _SHARE * len(self.tried)
        while self.unshrunk and (self.around.margin is None or self.postponed or self._tried_in_shrinking < allowed):
            moved, before = min(self.unshrunk, key=len), len(self.tried)
            self.unshrunk.remove(moved)
            self._shrink(moved)
            self._tried_in_shrinking += len(self.tried) - before

    def _shrink(self, moved: Factors) -> None:
        """Reduce a contrastive set until it needs each of its factors, as far as short tries can tell."""
        sets = [self.everything - moved | {column} for column in sorted(moved)]
        self._bound_together([held for held in sets if self._is_for_a_batch(held) and self._known(held) is None])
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
        sufficient, needed_witnesses = self._proved_minimal(covers, witnesses)
        contrastive, needed_covers = self._proved_minimal(witnesses, covers)
        best = covers[0] if covers and not sufficient else None
        needed_covers.update(sufficient, covers[:1] if best is not None else ())
        needed_witnesses.update(contrastive)
        return Found(
            sufficient,
            contrastive,
            best,
            {held: self.covers[held] for held in covers if held in needed_covers},
            {moved: self.witnesses[moved] for moved in witnesses if moved in needed_witnesses},
            len(self.tried),
            self.cells_bounded,
            reason,
        )

    def _proved_minimal(self, family: list[Factors], other: list[Factors]) -> tuple[list[Factors], set[Factors]]:
        """The sets of `family` that are proved minimal, and the sets of the dual family `other` that prove it."""
        pairs = zip(family, showing_minimal(family, other, len(self.everything)), strict=True)
        proofs = {own: showing for own, showing in pairs if showing is not None}
        return list(proofs), {dual for showing in proofs.values() for dual in showing}
