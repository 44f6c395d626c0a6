"""A plant: a box of initial states, and equations for one step. Its numbers are exact; `step` runs it in float64."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array, Floats
from stache_verify.kernel.heads import head_actions
from stache_verify.kernel.language.terms import Formulas
from stache_verify.kernel.plant.model import Answers, Equations, Limits, PlantModel
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError
from stache_verify.space.actions import Controls, Heads
from stache_verify.space.expression_errors import as_input_errors
from stache_verify.space.factor import Factor
from stache_verify.space.numbers import exact_text
from stache_verify.space.space import Space


@dataclass(frozen=True)
class EnvSource:
    """A Gymnasium id with its arguments, or a function that makes the environment."""

    source: str | Callable[[], Any]
    arguments: Mapping[str, Fraction] = field(default_factory=dict)
    other_arguments: Mapping[str, Any] = field(default_factory=dict)  # not numbers, so no certificate holds them

    @property
    def keywords(self) -> dict[str, Any]:
        """All its arguments, as `gymnasium.make` takes them."""
        numbers = {key: int(n) if n.denominator == 1 else float(n) for key, n in self.arguments.items()}
        return {**numbers, **self.other_arguments}

    @property
    def name(self) -> str:
        return self.source if isinstance(self.source, str) else "the domain's environment"


class Plant(PlantModel):
    """The kernel's plant model, with steps in float64 and descriptions for users. `read_plant` makes one."""

    @as_input_errors()
    def __init__(
        self,
        space: Space,
        returns: Factor | Controls,
        equations: Equations,
        initial: Sequence[Limits],
        disturbance: Mapping[str, Limits],
        slack: Fraction,
        env: EnvSource | None,
    ) -> None:
        super().__init__(equations, space.shorthands, _answers(returns), initial, disturbance, slack)
        self.space, self.returns, self.env = space, returns, env
        _within_limit(self.next, "The plant's equations have")

    def answers(self, actions: Array) -> Floats:
        """The policy's outputs as the equations' variables, (n, answers), from action codes or controls."""
        if isinstance(self.returns, Heads):
            actions = head_actions(actions, self.returns.sizes)
        return np.asarray(actions, np.float64).reshape(len(actions), len(self.answer_names))

    def step(self, states: Floats, answers: Floats, disturbances: Floats | None = None) -> Floats:
        """The next states, in float64. They are not finite where the equations have no value."""
        if disturbances is None:
            disturbances = np.zeros((len(states), len(self.disturbance)))
        return self.next.evaluate(np.hstack((states, answers, disturbances)))

    def ended(self, states: Floats) -> Array:
        """Whether an episode ends on entering each state."""
        return np.zeros(len(states), bool) if self.ends is None else self.ends.evaluate(states)[:, 0] == 1

    @property
    def unused_disturbances(self) -> list[str]:
        """The disturbances on which no next value depends, directly or through `let`."""
        used = {term.value for term in self.next.terms if term.operation == "variable"}
        columns = enumerate(self.disturbance, len(self.space) + len(self.answer_names))
        return [name for column, name in columns if column not in used]

    def require_disturbances_used(self) -> None:
        for name in self.unused_disturbances:
            raise InputError(
                f"No equation of [plant.next] uses the disturbance {name!r}, directly or through `let`, so a proof "
                f'would say nothing of it. Add it where it acts, as in "... + {name}", or remove it from `disturbance`.'
            )

    def assumptions(self) -> list[str]:
        evidence = "taken on trust" if self.env is None else f"compared with {self.env.name} on seeded steps only"
        slack = f", to within {float(self.slack):g} in each factor" if self.slack else ""
        found = [f"Each step follows the plant's equations in real arithmetic{slack}. They are {evidence}."]
        found += [
            f"The disturbance {name} is in no equation, so it has no effect." for name in self.unused_disturbances
        ]
        if self.space.valid_text:
            found.append("`valid` does not narrow a plant's runs: the policy acts in whatever state a run reaches.")
        return found

    def summary(self) -> str:
        """Where its runs start and end, and what disturbs them."""
        initial = dict(zip(self.space.names, self.initial, strict=True))
        parts = [f"starts at {_ranges_text(initial)}"]
        if self.disturbance:
            parts.append(f"disturbed by {_ranges_text(self.disturbance)}")
        if self.equations.ends is not None:
            parts.append(f"ends where {' '.join(self.equations.ends.split())}")
        return "; ".join(parts)

    def describe(self) -> dict[str, Any]:
        """Exact JSON, for certificates. `let` is a list, since its order matters and an object's keys may be sorted."""
        described = {
            "env": None,
            "initial": _range_texts(dict(zip(self.space.names, self.initial, strict=True))),
            "disturbance": _range_texts(self.disturbance),
            "slack": exact_text(self.slack),
            "ends": self.equations.ends,
            "let": [list(pair) for pair in self.equations.let.items()],
            "next": dict(self.equations.next),
        }
        if self.env is None:
            return described
        if callable(self.env.source):
            return described | {"env_in_python": True}
        arguments = {name: exact_text(number) for name, number in self.env.arguments.items()}
        return described | {"env": self.env.source, "env_args": arguments}

    @as_input_errors()
    def _condition(self, text: object, what: str, more: Sequence[str]) -> Formulas:
        return _within_limit(super()._condition(text, what, more), f"In {what}: there are")


def answer_names(returns: Factor | Controls) -> tuple[str, ...]:
    return tuple(_answers(returns).labels)


def _answers(returns: Factor | Controls) -> Answers:
    if isinstance(returns, Controls):
        return Answers(dict.fromkeys(returns.names, ()), ())
    heads = {head.name: head for head in returns.heads} if isinstance(returns, Heads) else {"action": returns}
    return Answers({name: head.labels or () for name, head in heads.items()}, tuple(h.size for h in heads.values()))


def as_floats(ranges: Sequence[Limits]) -> tuple[Floats, Floats]:
    """The lows and the highs, each as the nearest float64."""
    ends = np.array([[float(end) for end in pair] for pair in ranges]).reshape(-1, 2)
    return ends[:, 0], ends[:, 1]


def _range_texts(ranges: Mapping[str, Limits]) -> dict[str, list[str]]:
    return {name: [exact_text(end) for end in ends] for name, ends in ranges.items()}


def _ranges_text(ranges: Mapping[str, Limits]) -> str:
    return ", ".join(f"{name} {'..'.join(dict.fromkeys(ends))}" for name, ends in _range_texts(ranges).items())


def _within_limit(formulas: Formulas, subject: str) -> Formulas:
    if len(formulas.terms) > limits.PLANT_TERMS:
        raise InputError(f"{subject} {len(formulas.terms):,} terms; the limit is {limits.PLANT_TERMS:,}. Write fewer.")
    return formulas
