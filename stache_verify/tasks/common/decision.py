"""What the tasks about one decision share: its question, and the attribution that is attached to the answer."""

import logging
from collections.abc import Callable
from typing import TypeVar

from stache_verify.claims.subject import Subject
from stache_verify.engines.exhaustive.question import Question
from stache_verify.kernel.arrays import Ints
from stache_verify.results.attribution import Attribution
from stache_verify.runtime.budget import STOPS
from stache_verify.runtime.errors import InputError
from stache_verify.space.cells import Frame
from stache_verify.tasks.common.attached_attribution import attached_attribution

log = logging.getLogger("stache_verify")

T = TypeVar("T")


def checked_question(subject: Subject, frame: Frame, target: int | None) -> Question:
    question = Question.at(subject, frame, target)
    with subject.budget.overtime():
        if subject.budget.queries_left >= 1 and question.ask(question.seed[None])[0] != question.action:
            raise subject.oracle.two_answers(question.seed)
    if question.action == target:
        raise InputError(
            f"The policy already takes {subject.action_name(target)} in this state. Choose another --target."
        )
    return question


def attribution_at(subject: Subject, question: Question, changes: Ints) -> Attribution | None:
    """The attribution to attach. With several controls, it explains the one that the outcome `changes[0]` moves."""
    moved = question.tolerance is not None and len(changes) > 0
    control = (int(changes[0]) - 1) // 2 if moved else 0
    return attached_attribution(subject, question.seed, question.action, control)


def if_affordable(subject: Subject, work: Callable[[], T]) -> T | None:
    """Run optional work. None if the budget ends or the input is bad, so that a finished proof is not lost."""
    try:
        subject.budget.tick()
        with subject.budget.optional():
            return work()
    except STOPS as stop:
        subject.budget.stopped_by(stop)
    except InputError as error:
        log.warning(f"An uncertified attachment is left out. {error}")
    return None
