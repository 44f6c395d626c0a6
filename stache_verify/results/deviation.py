"""How far a policy's outputs can move: under sensor error in an audit, and between two policies in a diff."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class MoveBracket:
    """The largest move lies between these two numbers."""

    at_least: float  # found, and replayed on the policy
    at_most: float | None  # proved; None if there is no proof of any limit

    @staticmethod
    def of(found: float, proved: float) -> "MoveBracket":
        return MoveBracket(float(found), float(proved) if math.isfinite(proved) else None)


@dataclass(frozen=True)
class Deviation(MoveBracket):
    """The largest move of any control. For a policy with scores, that of the difference of any two scores."""

    by_control: dict[str, MoveBracket] = field(default_factory=dict)  # empty for a policy with scores

    @staticmethod
    def among(found: Iterable[float], proved: Iterable[float], controls: Sequence[str] = ()) -> "Deviation":
        """From both ends for each of the `controls`, or for each pair of scores. Infinity stands for no proof."""
        found, proved = list(found), list(proved)
        whole = MoveBracket.of(max(found, default=0.0), max(proved, default=0.0))
        each = dict(zip(controls, map(MoveBracket.of, found, proved), strict=bool(controls)))
        return Deviation(whole.at_least, whole.at_most, each)
