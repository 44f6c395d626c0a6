"""How far a policy's outputs can move: under sensor error in an audit, and between two policies in a diff."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class MoveBracket:
    """A lower and an upper bound on the largest change (the "move") in one of the policy's outputs."""

    at_least: float  # the largest change that was found, confirmed by running the policy
    at_most: float | None  # a proved upper bound; None if none was proved

    @staticmethod
    def of(found: float, proved: float) -> "MoveBracket":
        return MoveBracket(float(found), float(proved) if math.isfinite(proved) else None)


@dataclass(frozen=True)
class Deviation(MoveBracket):
    """Bounds on the largest change in any control or, for a policy with scores, in the gap between any two scores."""

    by_control: dict[str, MoveBracket] = field(default_factory=dict)  # empty for a policy with scores

    @staticmethod
    def among(found: Iterable[float], proved: Iterable[float], controls: Sequence[str] = ()) -> "Deviation":
        """Combine the lower (`found`) and upper (`proved`) bounds of each control or score gap. inf means unproved."""
        found, proved = list(found), list(proved)
        whole = MoveBracket.of(max(found, default=0.0), max(proved, default=0.0))
        each = dict(zip(controls, map(MoveBracket.of, found, proved), strict=bool(controls)))
        return Deviation(whole.at_least, whole.at_most, each)
