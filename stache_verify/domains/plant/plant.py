"""A plant: a box of initial states, and equations for one step or for its rates.

Its constants are exact fractions, and `step` runs it in float64. An "answer" is a policy's output as a variable of the
equations: an action's index, or a control.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import numpy as np

from stache_verify.domains.plant.solver import Field, solve
from stache_verify.kernel.arrays import Array, Floats, Ints
from stache_verify.kernel.heads import head_actions
from stache_verify.kernel.language.formulas import FLOAT64, Formulas
from stache_verify.kernel.plant.model import Answers, Equations, Limits, PlantModel
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError
from stache_verify.space.actions import Controls, Heads
from stache_verify.space.expression_errors import as_input_errors
from stache_verify.space.factor import Factor
from stache_verify.space.numbers import exact_text
from stache_verify.space.space import Space

INSTANTS = 16  # a simulated run of a continuous-time plant is sampled this many times in each period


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
        parameters: Mapping[str, Limits],
        env: EnvSource | None,
    ) -> None:
        super().__init__(equations, space.shorthands, _answers(returns), initial, disturbance, slack, parameters)
        self.space, self.returns, self.env = space, returns, env
        _within_limit(self.next, "The plant's equations have")

    def answers(self, actions: Array) -> Floats:
        """Action codes or controls as the equations' variables, in an array of shape (runs, answers)."""
        if isinstance(self.returns, Heads):
            actions = head_actions(actions, self.returns.sizes)
        return np.asarray(actions, np.float64).reshape(len(actions), len(self.answer_names))

    @property
    def state_space(self) -> Space:
        """The space of the plant's variables: the factors and then the parameters, all as real numbers off any grid."""
        factors = self.space.unrounded(every=True).factors
        return Space([*factors, *(replace(factors[0], name=name) for name in self.parameters)])

    @property
    def timed(self) -> bool:
        """Whether its time is more than a count of steps: it has rates, or a period other than 1."""
        return self.continuous or self.period != 1

    def time(self, steps: Any) -> Any:
        """The time after a number of steps, or after each of an array of them. Only the result is rounded."""
        return steps * float(self.period.numerator) / self.period.denominator

    def variables(self, states: Floats, steps: Any, *more: Floats) -> Floats:
        """The equations' inputs as columns: the state, the time, then `more` (answers and disturbances, if needed)."""
        return np.column_stack((states, np.broadcast_to(self.time(steps), len(states)), *more))

    def step(self, states: Floats, answers: Floats, disturbances: Floats | None = None, steps: int = 0) -> Floats:
        """The next states in float64, after `steps` earlier ones. Not finite where the equations have no value."""
        if disturbances is None:
            disturbances = np.zeros((len(states), len(self.disturbance)))
        return self.path(states, answers, disturbances, steps)[:, -1]

    def path(self, states: Floats, answers: Floats, disturbances: Floats, steps: float, parts: int = 1) -> Floats:
        """Each run's states at instants during the period that follows `steps` earlier ones: (runs, instants, width).

        The last instant is the end, and a discrete plant has no other. A plant with rates is run for 1 / `parts` of a
        period.
        """
        if not self.continuous:
            return self.next.evaluate(self.variables(states, steps, answers, disturbances))[:, None]
        field = self.field(np.hstack((answers, disturbances)))
        return solve(field, states, self.time(steps), self.time(1 / parts), INSTANTS // parts)

    def field(self, inputs: Floats) -> Field:
        """The function that gives the states' time derivatives. `inputs` has each run's answers and disturbances."""

        def rates(rows: Ints, states: Floats, time: float) -> Floats:
            values, found = self.next.interpret(FLOAT64, [*states, time, *inputs[rows].T]), np.empty(states.shape)
            for row, place in enumerate(self.next.results):
                found[row] = values[place]
            return found

        return rates

    def ended(self, states: Floats, steps: int = 0) -> Array:
        """Whether an episode ends on entering each state, after `steps` steps."""
        if self.ends is None:
            return np.zeros(len(states), bool)
        return self.ends.evaluate(self.variables(states, steps))[:, 0] == 1

    def text(self, state: Floats) -> str:
        return ",".join(f"{name}={value:.12g}" for name, value in zip(self.names, state, strict=True))

    @property
    def unused_disturbances(self) -> list[str]:
        """The disturbances on which no equation depends, directly or through `let`."""
        return [name for column, name in enumerate(self.disturbance, self.first_push) if column not in self.next.used]

    def require_disturbances_used(self) -> None:
        for name in self.unused_disturbances:
            raise InputError(
                f"No equation of [plant.{self.equations.key}] uses the disturbance {name!r}, directly or through "
                f'`let`, so a proof would say nothing of it. Add it where it acts, as in "... + {name}", or remove it '
                "from `disturbance`."
            )

    def assumptions(self) -> list[str]:
        evidence = "taken on trust" if self.env is None else f"compared with {self.env.name} on seeded steps only"
        slack = f", to within {float(self.slack):g} in each factor" if self.slack else ""
        found = [f"Each run follows the plant's equations in real arithmetic{slack}. They are {evidence}."]
        if self.continuous:
            period = exact_text(self.period)
            found.append(f"The policy decides without delay, once in each period of {period}, and its answer is held.")
        else:
            found.append("The plant moves in discrete steps, and nothing is claimed between two of them.")
        found += [
            f"The disturbance {name} is in no equation, so it has no effect." for name in self.unused_disturbances
        ]
        if self.space.valid_text:
            found.append("`valid` does not narrow a plant's runs: the policy acts in whatever state a run reaches.")
        return found

    @property
    def starts(self) -> dict[str, Limits]:
        """The initial range of each factor."""
        return dict(zip(self.space.names, self.initial, strict=False))

    def summary(self) -> str:
        """Where its runs start and end, and what disturbs them."""
        parts = [f"starts at {ranges_text(self.starts)}"]
        if self.parameters:
            parts.append(f"has the parameters {ranges_text(self.parameters)}")
        if self.disturbance:
            parts.append(f"disturbed by {ranges_text(self.disturbance)}")
        if self.equations.ends is not None:
            parts.append(f"ends where {' '.join(self.equations.ends.split())}")
        return "; ".join(parts)

    def describe(self) -> dict[str, Any]:
        """Exact JSON, for certificates. `let` is a list, since its order matters and an object's keys may be sorted."""
        described = {
            "env": None,
            "initial": _range_texts(self.starts),
            "disturbance": _range_texts(self.disturbance),
            "slack": exact_text(self.slack),
            "ends": self.equations.ends,
            "let": [list(pair) for pair in self.equations.let.items()],
            self.equations.key: dict(self.equations.next),
            **({"period": exact_text(self.period)} if self.timed else {}),
            **({"parameters": _range_texts(self.parameters)} if self.parameters else {}),
        }
        if self.env is None:
            return described
        if callable(self.env.source):
            return described | {"env_in_python": True}
        arguments = {name: exact_text(number) for name, number in self.env.arguments.items()}
        return described | {"env": self.env.source, "env_args": arguments}

    @as_input_errors()
    def _condition(self, text: object, what: str, width: int) -> Formulas:
        return _within_limit(super()._condition(text, what, width), f"In {what}: there are")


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


def ranges_text(ranges: Mapping[str, Limits]) -> str:
    return ", ".join(f"{name} {'..'.join(dict.fromkeys(ends))}" for name, ends in _range_texts(ranges).items())


def _within_limit(formulas: Formulas, subject: str) -> Formulas:
    if len(formulas.terms) > limits.PLANT_TERMS:
        raise InputError(f"{subject} {len(formulas.terms):,} terms; the limit is {limits.PLANT_TERMS:,}. Write fewer.")
    return formulas
