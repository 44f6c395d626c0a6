"""A verdict on a property of a plant's runs: look for a witness, then for a proof, then harder for a witness."""

import json
import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from stache_verify.claims.document import Json
from stache_verify.claims.property import Property
from stache_verify.claims.subject import Subject
from stache_verify.domains.plant.plant import Plant, as_floats
from stache_verify.engines.bounds.bounded_cells import rounding_band
from stache_verify.engines.closed_loop.plant import falsifier
from stache_verify.engines.closed_loop.plant.proofs import Searches, find_proof
from stache_verify.engines.closed_loop.plant.question import RunJudge
from stache_verify.engines.closed_loop.plant.runs import Moment
from stache_verify.engines.closed_loop.plant.samples import drawn_runs
from stache_verify.engines.closed_loop.plant.search import ProofAttempt
from stache_verify.engines.closed_loop.plant.witness import Replayed
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.kernel.reading import counted
from stache_verify.results.plant import Margin, PlantStep, PlantVerdict, Scene
from stache_verify.results.status import Status
from stache_verify.runtime import limits
from stache_verify.runtime.budget import STOPS
from stache_verify.runtime.journal import key_of

# Shares of the time that is left, so that one hard property or one stage does not take it all.
_FIRST_SEARCHES, _PROOF, _LAST_PROOF, _EXAMPLE = 0.4, 0.7, 0.95, 0.25
_SAMPLED_RUNS, _DRAWN_RUNS, _DRAWN_STEPS, _MOST_DRAWN_STEPS = 64, 12, 100, 500
_FEW_STEPS = 100  # if `within` is at most this, a quick proof is tried before the simulated runs are mutated
_TIME_POINTS = 1000  # a picture shows whether `when` may hold at this many points in time
_TIMED_RUNS, _TIMED_STEPS = 64, 1000  # runs and steps simulated to report when runs end, if the proof does not say


def decide_runs(subject: Subject, plant: Plant, props: list[Property]) -> list[tuple[PlantVerdict, Json | None]]:
    """Each stage is done for all properties before the next, and the proofs for all time come last."""
    cases, budget = [_Case(subject, RunJudge(plant, prop)) for prop in props], subject.budget
    for done, case in enumerate(cases):
        with budget.sharing(_FIRST_SEARCHES / (len(cases) - done)):
            case.falsify(falsifier.BEFORE_PROOF)
    unbroken = sorted((case for case in cases if case.found is None), key=lambda case: case.question.for_all_time)
    for case in unbroken:
        with budget.sharing(_LAST_PROOF if case is unbroken[-1] else _PROOF):
            case.prove()
        with budget.sharing(_EXAMPLE):
            case.seek_example()
    unproved = [case for case in unbroken if case.proof is None]
    for done, case in enumerate(unproved):
        with budget.sharing(1 / (len(unproved) - done)):
            case.falsify(falsifier.AFTER_PROOF)
    return [(case.verdict(), case.proof) for case in cases]


class _Case:
    """What is known of one property so far."""

    def __init__(self, subject: Subject, question: RunJudge) -> None:
        self.subject, self.question, self.plant, self.prop = subject, question, question.plant, question.prop
        self.falsifier = falsifier.Falsifier(subject, question, self._is_proved_at_once)
        self.found: Replayed | None = None
        self.attempt: ProofAttempt | None = None
        self._begun: Searches | None = None

    @property
    def proof(self) -> Json | None:
        return None if self.attempt is None else self.attempt.proof

    def falsify(self, effort: falsifier.SimulationEffort) -> None:
        try:
            self.found = self.falsifier.search(effort, None if self.attempt is None else self.attempt.open)
        except STOPS as stop:
            self.subject.budget.stopped_by(stop)  # after Ctrl-C, the proof stops too and gives that reason

    def _is_proved_at_once(self) -> bool:
        """Whether one round of the proof search, on the whole initial box, already proves the property.

        For a few steps, that costs less than mutating the simulated runs. It is not tried under disturbances or sensor
        errors, where the mutations are needed anyway to come near the true margin.
        """
        short = self.prop.within is not None and self.prop.within <= _FEW_STEPS
        if self.attempt is None and short and not self.question.disturbed:
            with suppress(Unreadable):
                searches = Searches(self.subject, self.prop)
                searches.take_turn()
                self._begun = searches
        return self._begun is not None and self._begun.proved is not None

    def prove(self) -> None:
        """Find a proof, or take a finished one from the checkpoint. The checker confirms either in the same way."""
        oracle = self.subject.oracle
        checkpoint = oracle.checkpoint if oracle.pinned else None
        about = json.dumps([self.prop.describe(), oracle.policy.sha256, oracle.black_box])
        key = key_of(b"plant proof", about.encode())
        if checkpoint is not None and (records := checkpoint.read(key)):
            self.attempt = _attempt_from(records[0])
            return
        self.attempt = find_proof(self.subject, self.prop, self._begun)
        if checkpoint is not None and self.attempt.proof is not None:
            checkpoint.append(key, _record_of(self.attempt))

    def seek_example(self) -> None:
        """A proof's sets can only show that `when` holds nowhere. To show that it holds somewhere takes a run.

        Such a run is a witness against "when ..., always false".
        """
        attempt, example = self.attempt, None
        if attempt is None or attempt.proof is None or self.prop.when is None or attempt.vacuous:
            return
        never = RunJudge(self.plant, replace(self.prop, always="false"), on_leaving=self.question.skips_endings)
        try:
            if (found := falsifier.Falsifier(self.subject, never).search(falsifier.BEFORE_PROOF)) is not None:
                example = found.witness.to_dict()
        except STOPS as stop:
            self.subject.budget.stopped_by(stop)
        self.attempt = replace(attempt, proof=attempt.proof | {"example": example}, vacuous=False if example else None)

    def verdict(self) -> PlantVerdict:
        name, attempt, slowest = self.prop.name, self.attempt, self.falsifier.slowest
        moments = self._examples()
        common: dict[str, Any] = {"margin": self._margin(moments), "scene": self._scene(moments)}
        if self.found is not None:
            witness, env = self.found.witness, self.plant.env.name if self.plant.env and self.found.in_env else None
            scope = self._witness_scope(self.found)
            return PlantVerdict(name, Status.VIOLATED, False, witness=witness, scope=scope, replayed_in=env, **common)
        assert attempt is not None
        common |= {"steps": attempt.steps, "method": attempt.method, "size": attempt.size, "sampled_steps": slowest}
        if attempt.proof is not None:
            common |= {"until_end": self._until_end, "ends_by": self._ends_by(attempt.proof)}
            return PlantVerdict(name, Status.PROVED, attempt.vacuous, 0, scope=self._proved_scope(attempt), **common)
        advice, network = list(attempt.advice), self.subject.oracle.policy.network
        if network is not None and any(rounding_band(node.operation) for node in network.nodes):
            advice.append("The network's rounding to int8 or float16 widens every step, and no split removes it.")
        common |= {"scope": self._open_scope(attempt), "advice": tuple(advice)}
        return PlantVerdict(name, Status.UNKNOWN, reason=attempt.reason, proved_share=attempt.share, **common)

    @property
    def _until_end(self) -> bool:
        return not self.question.eventually and self.plant.ends is not None

    def _ends_by(self, proof: Json) -> int | None:
        """The step by which every run has ended. A flow or a sweep shows it if it follows fewer steps than are asked.

        An invariant's `steps` only say when it begins.
        """
        steps, within = None if proof.get("method") == "invariant" else proof.get("steps"), self.prop.within
        return steps if self._until_end and steps is not None and (within is None or steps < within) else None

    def _witness_scope(self, found: Replayed) -> str:
        plant, trace = self.plant, found.witness.trace or ()
        if isinstance(last := trace[-1], PlantStep) and last.time is not None:
            between = ", between two decisions" if last.time < float((len(trace) - 1) * plant.period) else ""
            return f"The witness fails at time {last.time:g}{between}, and so does a whole enclosure around its run."
        slack = f", with its slack of {float(plant.slack):g}" if plant.slack else ""
        said = f"The witness takes {counted(len(trace) - 1, 'step')}; the plant has this run in real arithmetic{slack}."
        if plant.env is None:
            return said
        if found.in_env:
            return f"{said} It is a run of {plant.env.name} itself."
        if found.disturbed:
            return f"{said} It needs a disturbance, so it was not replayed in {plant.env.name}."
        return f"{said} From the same start, {plant.env.name} rounds otherwise, and its run is no witness."

    def _proved_scope(self, attempt: ProofAttempt) -> str:
        runs = "Over every run from the initial box"
        if self.question.eventually:
            slowest = self.falsifier.slowest
            sampled = "" if slowest is None else f"; the slowest simulated one took {slowest:,}"
            return f"{runs}: each arrives within {counted(attempt.steps or 0, 'step')}{sampled}."
        horizon = "all time" if self.prop.within is None else counted(self.prop.within, "step")
        if self.plant.continuous:
            runs += ", at every instant"
            horizon += "" if self.prop.within is None else f" (up to time {self.plant.time(self.prop.within):g})"
        if not self._until_end:
            return f"{runs}, for {horizon}."
        until = "until" if self.prop.within is None else f"for {horizon} or until"
        where = " ".join(str(self.plant.equations.ends).split())
        return f"{runs}, {until} it ends where {where}. {self._endings(attempt)}".rstrip()

    def _endings(self, attempt: ProofAttempt) -> str:
        if (last := self._ends_by(attempt.proof or {})) is not None:
            return f"Every run ends by step {last:,}."
        steps = _TIMED_STEPS if self.prop.within is None else min(self.prop.within, _TIMED_STEPS)
        moments = self.falsifier.random_runs(_TIMED_RUNS, steps)
        ends = [now.step for now in moments for _ in range(now.ended.sum())]
        if not ends:
            return f"None of {_TIMED_RUNS} simulated runs had ended by step {moments[-1].step:,}." if moments else ""
        return f"Of {_TIMED_RUNS} simulated runs, {len(ends)} ended, from step {ends[0]:,} to step {ends[-1]:,}."

    def _open_scope(self, attempt: ProofAttempt) -> str:
        search, said = self.falsifier, []
        if attempt.steps and not self.question.eventually:
            until = ", or until a run ends" if self._until_end else ""
            said.append(f"It holds from every start for the first {counted(attempt.steps, 'step')}{until}.")
        if (doubt := search.replayer.doubt) is not None:
            said.append(f"A run breaks it in float64, but is not confirmed in real arithmetic: {doubt}.")
        elif search.strays:
            remedy = ": give `within`, and it is a witness" if self.prop.within is None else ""
            said.append(f"A simulated run had not arrived after {counted(search.strays, 'step')}{remedy}.")
        elif search.count:
            longest = counted(search.longest, "step")
            said.append(f"None of {search.count:,} simulated runs, of up to {longest}, breaks it.")
        if (lost := search.runs.lost) is not None:
            said.append(f"After {self.plant.text(lost)} the equations give no state, or a huge one.")
        return " ".join(said)

    def _examples(self) -> list[Moment]:
        """Simulated runs, for the sampled margin and for pictures. They go as far as is asked, up to a limit."""
        steps, attempt = self.prop.within, self.attempt
        if steps is None and self.found is not None:
            steps = self.found.moments[-1].step + 1
        elif steps is None and self.question.eventually and attempt and attempt.proof:
            steps = attempt.steps
        elif steps is None or (steps > _MOST_DRAWN_STEPS and not self.question.eventually):
            lead = max(self.question.timeless_from or 0, (self.proof or {}).get("steps", 0))
            wanted = max(_DRAWN_STEPS, 2 * lead, self.falsifier.most_harmful_step + 1)
            steps = min(wanted, steps or limits.WITNESS_STEPS)
        most = max(_MOST_DRAWN_STEPS, self.falsifier.longest + 1)
        return self.falsifier.examples(_SAMPLED_RUNS, min(steps or 0, most))

    def _margin(self, moments: list[Moment]) -> Margin:
        last = self.attempt.steps if self.prop.within is None and self.attempt and self.proof else self.prop.within
        samples = [self.falsifier.runs.margin(own, last) for own in (moments, self.found and self.found.moments) if own]
        proved = self.attempt.margin if self.attempt and self.found is None else None
        return Margin(proved, min(filter(math.isfinite, samples), default=None))

    def _scene(self, moments: list[Moment]) -> Scene:
        (low, high), question, attempt = as_floats(self.plant.initial), self.question, self.attempt
        steps = np.linspace(0, max(1, len(moments) - 1), _TIME_POINTS + 1)
        named, applies = sorted(question.condition.used), (steps, question.applies(steps))
        runs = drawn_runs(question, moments, _DRAWN_RUNS)
        scene = Scene((low[None], high[None]), named, question.limits(), applies, runs)
        if self.found is not None:
            last = (self.found.witness.trace or ())[-1]
            time = last.time if isinstance(last, PlantStep) and last.time is not None else math.inf
            return replace(scene, witness=drawn_runs(question, self.found.moments, 1, time)[0])
        assert attempt is not None
        lasting = attempt.method == "invariant"
        return replace(scene, tube=attempt.tube, boxes=attempt.boxes, slots=attempt.slots, lasting=lasting)


def _record_of(attempt: ProofAttempt) -> bytes:
    return json.dumps(vars(attempt), default=np.ndarray.tolist).encode()


def _attempt_from(record: bytes) -> ProofAttempt:
    given = json.loads(record)
    arrays = {key: given[key] and tuple(map(np.array, given[key])) for key in ("tube", "boxes", "open")}
    return ProofAttempt(**given | arrays)
