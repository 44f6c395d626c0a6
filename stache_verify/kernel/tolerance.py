"""Steps 8 and 11: a controller's action changes if a control differs by more than its tolerance.

A move is a number that says how the action changes. It is 0 if no control differs by that much. Otherwise, if j is the
first control that does, it is 2j + 1 if that control falls and 2j + 2 if it rises.
"""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from .arrays import Floats, Ints, Mask
from .language.outputs import Outputs
from .network.enclosure import Claims
from .reading import Json, fields, list_of, require

UNMOVED = 0


def control_moves(amounts: Sequence[Fraction], old: Outputs, new: Outputs) -> Ints:
    """The move of each row, exactly. `amounts` say how far each control may differ."""

    def beyond(rows: Ints, both: Outputs) -> tuple[Mask, Mask]:
        """Whether each control surely, and whether it possibly, passes its tolerance: a column for each move."""
        found = [
            both.signs({control: -way, len(amounts) + control: way}, (-amount.numerator, -amount.numerator))
            for control, amount in enumerate(amounts)
            for way in (-amount.denominator, amount.denominator)
        ]
        must, may = np.array(found).transpose(1, 2, 0) > 0
        return must, may

    moved = old.beside(new).settled(beyond)
    return np.where(moved.any(axis=1), moved.argmax(axis=1) + 1, UNMOVED)


def move_names(controls: Sequence[str], move: int) -> tuple[str, str]:
    """The old and the new action of a move, in words: for example "torque" and "lower torque"."""
    name = controls[(move - 1) // 2]
    return name, f"{'lower' if move % 2 else 'higher'} {name}"


class StatedTolerance:
    """A claim's `action_tolerance`: by how much each control may differ before the action counts as changed."""

    def __init__(self, controls: list[str], claim: Json) -> None:
        texts = fields(claim.get("action_tolerance"), "claim.action_tolerance", *controls)
        require(list_of(texts, str), "an action tolerance is no text")
        self.controls, self.amounts = controls, list(map(Fraction, texts))
        require(min(self.amounts) >= 0, "an action tolerance is negative")
        self.stated = {"action_tolerance": claim["action_tolerance"]}
        limits = (f"{name} by more than {t}" for name, t in zip(controls, texts, strict=True))
        self.sentence = f"A change of action is a change of {' or of '.join(limits)}."

    def moves(self, old: Outputs, new: Outputs) -> Ints:
        return control_moves(self.amounts, old, new)

    def claims(self, moves: Ints, changes: Floats, origins: Floats) -> Claims:
        """The linear claims that cell i has the move `moves[i]` throughout.

        Control j changes by `changes[j] · outputs - origins[j]`. The control that the move names must pass its
        tolerance in the move's direction, and each earlier one must stay within its own. For move 0, all must stay.
        """
        require(((moves >= 0) & (moves <= 2 * len(origins))).all(), "a cell lists an unknown move")
        parts = []
        for control, t in enumerate(self.amounts):
            stays, origin = (moves == 0) | (moves > 2 * control + 2), Fraction(origins[control])
            falls, rises = moves == 2 * control + 1, moves == 2 * control + 2
            for cells, way, room in ((stays, 1, t), (stays, -1, t), (falls, -1, -t), (rises, 1, -t)):
                rows = np.flatnonzero(cells)
                weights = np.tile(way * changes[control], (len(rows), 1))
                constants = np.full(len(rows), float(room - way * origin))
                parts.append((rows, weights, constants))
        return Claims(*map(np.concatenate, zip(*parts, strict=True)))

    def names(self, move: int) -> tuple[str, str]:
        return move_names(self.controls, move)
