"""What a change of action is for a controller: some control differs by more than its tolerance."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, final

import numpy as np

from stache_verify.kernel.arrays import Ints
from stache_verify.kernel.language.outputs import Outputs
from stache_verify.kernel.tolerance import UNMOVED, control_moves, move_names
from stache_verify.runtime.errors import InputError
from stache_verify.space.actions import Answer, Controls
from stache_verify.space.numbers import exact, exact_text
from stache_verify.space.tolerances import by_place, named_amounts

GivenTolerance = str | float | Mapping[str, Any] | None

_NAMED = 4  # if more controls than this share one tolerance, `sentence` does not list them


@final
@dataclass(frozen=True)
class ActionTolerance:
    controls: Controls
    amounts: tuple[Fraction, ...]

    @staticmethod
    def read(given: GivenTolerance, controls: Controls | None) -> "ActionTolerance | None":
        """From one number for all controls, or from one for each: a mapping, or text such as `torque=0.2`."""
        if controls is None and given is not None:
            raise InputError("--action-tolerance is for a domain with `controls`, and this one has none. Leave it out.")
        if controls is None:
            return None
        example = ",".join(f"{name}=0.1" for name in controls.names[:8])
        if given is None:
            raise InputError(
                "A control is a real number, so nearly every state changes it a little. Say what counts as a change "
                f"with --action-tolerance {example}, or one number for all (in Python: action_tolerance=)."
            )
        named = _by_name(given, controls)
        if missing := [name for name in controls.names if name not in named]:
            raise InputError(f"--action-tolerance has no amount for {missing[0]}. Give each control one: {example}.")
        amounts = tuple(exact(named[name], f"The action tolerance of {name}") for name in controls.names)
        if min(amounts) < 0:
            raise InputError("--action-tolerance is negative. Give how far a control may move, either way.")
        return ActionTolerance(controls, amounts)

    def moves(self, old: Outputs, new: Outputs) -> Ints:
        """Each row's move: UNMOVED, or 2j + 1 if j is the first control that changed and it fell, 2j + 2 if it rose."""
        return control_moves(self.amounts, old, new)

    def outcomes(self, old: Outputs, new: Outputs) -> Ints:
        """For each row, the pair (UNMOVED, its move). Like an old and a new action, the two differ if it changed."""
        moves = self.moves(old, new)
        return np.column_stack((np.full_like(moves, UNMOVED), moves))

    def separates(self, old: Answer, new: Answer) -> bool:
        return bool(self.moves(*(Outputs.exactly(np.array([answer.outputs])) for answer in (old, new)))[0])

    def move_names(self, move: int) -> tuple[str, str]:
        """Names for the old and the new action of a move, such as "torque" and "lower torque"."""
        return move_names(self.controls.names, move)

    def describe(self) -> dict[str, str]:
        """Exact JSON, for certificates. `read` takes it back."""
        return {name: exact_text(amount) for name, amount in zip(self.controls.names, self.amounts, strict=True)}

    def shown(self) -> dict[str, float]:
        return dict(zip(self.controls.names, map(float, self.amounts), strict=True))

    @property
    def sentence(self) -> str:
        limits = " or ".join(f"{name} differs by more than {amount}" for name, amount in self.describe().items())
        if len(self.amounts) > _NAMED and len(set(self.amounts)) == 1:
            limits = f"any control differs by more than {exact_text(self.amounts[0])}"
        return f"The action changes where {limits}."


def _by_name(given: Any, controls: Controls) -> Mapping[str, Any]:
    if isinstance(given, str) and "=" in given:
        pairs = named_amounts(given)
    else:
        pairs = list(given.items()) if isinstance(given, Mapping) else [(name, given) for name in controls.names]
    amounts = by_place(pairs, controls.names, "--action-tolerance", "control")
    return {controls.names[place]: amount for place, amount in amounts.items()}
