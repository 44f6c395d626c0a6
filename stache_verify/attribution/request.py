"""The options of an attribution, checked as soon as they are given."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, get_args

from stache_verify.results.attribution import Baseline, Measure, On, Source
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError, choices, require_whole

BINS = 10  # with --source conditional, two values of a real factor match if they share one of this many bins
SWEEPS = 5000  # with --source retrain, how many times Q-learning tries each state and action
NAMED_BACKGROUNDS = ("reachable", "valid", "visited")


@dataclass(frozen=True)
class Request:
    measure: Measure = "acd"
    on: On = "q"
    source: Source = "interventional"
    baseline: Baseline = "mean"
    background: Any = None  # one of NAMED_BACKGROUNDS, or a log
    discount: float | None = None
    indicator: bool = False
    bins: int = BINS
    sweeps: int = SWEEPS
    part: int | None = None  # which control or head is explained; None for the action as a whole

    def __post_init__(self) -> None:
        for name, kind in (("measure", Measure), ("on", On), ("source", Source), ("baseline", Baseline)):
            if (word := getattr(self, name)) not in get_args(kind):
                raise InputError(f"There is no --{name} {word!r:.80}. {choices(word, get_args(kind))}")
        require_whole("bins", self.bins, 1, limits.VALUES_PER_FACTOR)
        require_whole("sweeps", self.sweeps, 1, limits.EPISODE_STEPS)
        if self.discount is not None and not (isinstance(self.discount, Real) and 0 <= self.discount <= 1):
            raise InputError(f"The discount is {self.discount!r:.80}. Give --discount a number from 0 to 1.")
        if self.indicator and (self.of_task or self.on == "v"):
            raise InputError(
                "--indicator scores the policy's own actions. Use it on Q, with the source interventional or "
                "conditional."
            )
        if self.of_task and self.background is not None and self.named_background not in ("reachable", "valid"):
            raise InputError(
                f"The source {self.source} needs a weight on every state that an action can lead to. "
                "Use --background reachable or valid."
            )

    @property
    def of_task(self) -> bool:
        """Whether the values come from solving the task itself, and not from a given policy's scores."""
        return self.source in ("resolve", "retrain")

    @property
    def named_background(self) -> str | None:
        word = self.background.strip().lower() if isinstance(self.background, str) else None
        return word if word in NAMED_BACKGROUNDS else None
