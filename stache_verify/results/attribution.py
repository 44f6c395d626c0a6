"""Shapley values of the factors, which `attribute` returns and `explain` and `why` attach. They are not certified."""

from dataclasses import dataclass, field
from typing import Literal

from stache_verify.claims.document import Json
from stache_verify.claims.subject import Action
from stache_verify.kernel.space import State
from stache_verify.results.context import Context
from stache_verify.results.display import Displayed
from stache_verify.space.actions import NamedAction

Measure = Literal["vanilla", "cd", "acd"]
On = Literal["q", "v"]
Source = Literal["interventional", "conditional", "resolve", "retrain"]
Baseline = Literal["mean", "zero"]


@dataclass(frozen=True)
class Attribution(Displayed):
    """One signed number for each player (a factor, or a group of them). They sum to `full_value - empty_value`.

    If the budget ended first, `reason` says so and `values` is empty.
    """

    state: State
    action: Action
    measure: Measure
    against: Action | None  # the action that `action` is compared with, if the measure is "cd"
    on: On
    source: Source
    baseline: Baseline
    scores: str  # what the values are shares of, such as "Q-values", "logits" or "indicator of the action"
    values: dict[str, float]
    standard_errors: dict[str, float] | None  # of each value, if it is estimated by sampling; None if exact
    orders: int | None  # how many permutations of the players were sampled; None if the values are exact
    full_value: float | None  # the explained quantity when every factor is known
    empty_value: float | None  # its value with no factor known
    groups: dict[str, tuple[str, ...]]  # the factors of each player that is a group
    # The states that are averaged over: "reachable", "valid", "visited", "rollouts" or "log".
    # With the sources "resolve" and "retrain", they give each state its weight.
    background: str
    background_states: int
    background_sampled: bool
    discount: float | None  # the discount factor of the return, for the sources "resolve" and "retrain"
    notes: tuple[str, ...]  # sentences for the reader, on defaults and approximations that the computation used
    assumptions: tuple[str, ...]
    reason: str | None
    context: Context = field(repr=False, compare=False)
    control: str | None = None  # the control whose value was explained
    head: str | None = None  # the head whose action was explained; None for all together

    @property
    def question(self) -> str:
        """What the numbers answer, as a heading."""
        if self.control is not None:
            return f"Why {self._named(self.action)}?"
        if self.measure == "vanilla":
            return f"What makes {self._named(self.action)} worth its score?"
        others = "the other actions" if self.head is None else "its other actions"
        rival = others if self.against is None else self._named(self.against)
        return f"Why {self._named(self.action)} rather than {rival}?"

    @property
    def effect(self) -> str:
        """In words, what a factor with a positive value does."""
        if self.measure == "vanilla":
            return f"raises {self.control or 'the score'}"
        return f"favours {self._named(self.action) if self.head else self.action}"

    @property
    def method(self) -> str:
        """How the values were computed, in one sentence."""
        game = "Vanilla" if self.measure == "vanilla" else self.measure.upper()
        sampled = "a sample of " if self.background_sampled else ""
        states = "state" if self.background_states == 1 else "states"
        kind = {"log": "logged", "rollouts": "rollout"}.get(self.background, self.background)
        parts = [
            f"The value of {self.control}" if self.control else f"{game} on {self.on.upper()} ({self.scores})",
            f"{self.source} over {sampled}{self.background_states:,} {kind} {states}",
            *([] if self.discount is None else [f"discount {self.discount:g}"]),
            f"{self.baseline} baseline",
            "all coalitions" if self.orders is None else f"{self.orders:,} sampled orders",
        ]
        return ", ".join(parts) + "."

    def to_dict(self) -> Json:
        found = {"certified": False} | super().to_dict()
        return {key: value for key, value in found.items() if value is not None or key not in ("control", "head")}

    def _named(self, action: Action) -> str:
        if isinstance(action, dict):
            return str(NamedAction({k: v for k, v in action.items() if (self.control or self.head) in (k, None)}))
        return action if isinstance(action, str) else f"action {action}"
