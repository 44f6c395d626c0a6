"""The coverage query of an explanation, in standard SMT-LIB 2, for a second solver to find unsatisfiable."""

import json

from stache_verify.engines.branch.tree import leaves
from stache_verify.engines.smt import smtlib
from stache_verify.kernel.arrays import Ranks
from stache_verify.kernel.covers.splits import Entry
from stache_verify.space.boxes import merged_boxes
from stache_verify.space.cells import Frame


def coverage_query(frame: Frame, limit: int, cover: list[Entry], region: tuple[Ranks, Ranks] | None) -> str:
    """`region` is the ranks of a complete region and of its boundary, or None if there is no such region."""
    space = frame.space
    state, inner = smtlib.variables(space, "x"), smtlib.variables(space, "r")
    lines = [
        "; stache-verify: is there a state that the proof needs and no lemma covers? unsat means that there is none.",
        "; A variable holds the position of its factor's value, from 0.",
        *(f"; {name}: {json.dumps(factor)}" for name, factor in zip(state, space.names, strict=True)),
        "(set-info :smt-lib-version 2.6)",
        f"(set-logic {'QF_LIA' if smtlib.is_linear(space.valid.root) else 'QF_NIA'})",
        *smtlib.declare(space, state),
        *smtlib.declare_distance(frame, state),
        f"(assert {smtlib.in_cell(space, frame.whole, state)})",
        f"(assert {smtlib.term(space.valid.root, state)})",
        "; Either the state is in the ball, or it is a neighbour of the region.",
        "(declare-const in_ball Bool)",
        f"(assert (=> in_ball (<= {smtlib.DISTANCE} {limit})))",
    ]
    entries, cells = leaves(cover, frame.whole)
    lines += [
        f"(assert (=> in_ball (not {smtlib.in_cell(space, cells[i : i + 1], state)}))) ; lemma: {entry[0]}"
        for i, entry in enumerate(entries)
        if entry[0] != "outside"
    ]
    if region is None:
        lines.append("(assert in_ball)")
    else:
        inside, rim = (list(zip(*merged_boxes(space, ranks), strict=True)) for ranks in region)
        lines += smtlib.declare(space, inner)
        member = smtlib.any_of(smtlib.in_box(space, lo, hi, inner) for lo, hi in inside)
        lines.append(f"(assert (or in_ball (and {smtlib.neighbours(space, inner, state)} {member})))")
        for word, boxes in (("region", inside), ("boundary", rim)):
            lines += [
                f"(assert (or in_ball (not {smtlib.in_box(space, *box, state)}))) ; lemma: {word}" for box in boxes
            ]
    return "\n".join([*lines, "(check-sat)", ""])
