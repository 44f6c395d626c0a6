"""A user's function as dynamics. Its successors must be grid points, since rounding them could make a proof false."""

import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from stache_verify.domains.dynamics import outcomes
from stache_verify.domains.dynamics.transitions import Dynamics, Transitions
from stache_verify.kernel.arrays import Array, Floats, Ints, States
from stache_verify.kernel.heads import head_actions
from stache_verify.runtime.budget import running_budget, users_code
from stache_verify.runtime.errors import InputError
from stache_verify.space import named_states
from stache_verify.space.actions import Controls, Heads
from stache_verify.space.factor import Factor
from stache_verify.space.listing import valid_states
from stache_verify.space.space import Space
from stache_verify.space.typed import readings

# To detect a random function, 32 state-action pairs are stepped again: in the first 32 batches, then in every 32nd.
_ASKED_AGAIN = 32
_TICK_ROWS = 128  # calls between two looks at the clock, since a slow function can take long over one batch
_SUCCESSOR = "A successor from the domain's dynamics"
_FORMS = (
    "Return a successor, (successor, reward, terminated), or a list of (probability, successor, reward, terminated)."
)
_CONDITION = re.compile(r"[=!]=|[<>]|\b(in|and|or|not)\b|^\s*[Tt]rue\s*$")


class _Outcome(NamedTuple):
    probability: Any
    successor: Any
    reward: Any = 0.0
    terminated: Any = False


class _Listed(NamedTuple):
    """Outcomes as the function listed them. `values` holds a successor in each row, not yet turned into codes."""

    source: Array
    values: Array
    probability: Array
    reward: Array
    terminated: Array


class FunctionDynamics(Dynamics):
    def __init__(
        self, space: Space, action: Factor | Controls, function: Callable[..., Any], initial: Any, origin: str
    ) -> None:
        self.space, self.action, self.origin = space, action, origin
        self._function, self._given_initial = function, initial
        self._batches = 0

    def initial(self) -> tuple[States, Floats]:
        states, probabilities = self._initial
        return states.copy(), probabilities.copy()

    @cached_property
    def _initial(self) -> tuple[States, Floats]:
        given = self._given_initial
        if callable(given):
            given = named_states.call(given, "`initial`", lambda: "called without arguments")
        return outcomes.initial_distribution(self.space, *_weighted_states(self.space, given))

    def step(self, states: States, actions: Ints) -> Transitions:
        found = self._step(states, actions)
        self._batches += 1
        if len(states) and (self._batches <= _ASKED_AGAIN or self._batches % _ASKED_AGAIN == 0):
            self._require_repeatable(states, np.asarray(actions), found)
        return found

    def _require_repeatable(self, states: States, actions: Ints, found: Transitions) -> None:
        """Step some pairs again, and refuse a function that draws one outcome at random, which hides the others."""
        asked = np.arange(_ASKED_AGAIN) * len(states) // _ASKED_AGAIN
        again = self._step(states[asked], actions[asked])
        begins, ends = np.searchsorted(found.source, asked), np.searchsorted(found.source, asked, "right")
        differs = np.bincount(again.source) != ends - begins
        if not differs.any():
            before = outcomes.select(found, np.concatenate(list(map(np.arange, begins, ends))))
            other = (before.successors != again.successors).any(axis=1) | (before.terminated != again.terminated)
            differs[again.source[other | ~np.isclose(before.probability, again.probability)]] = True
        if differs.any():
            row = asked[differs.argmax()]
            raise InputError(
                f"The domain's dynamics are not deterministic: asked again about {self.space.text(states[row])} under "
                f"action {self._name(actions[row])}, they gave other outcomes. Draw nothing at random; "
                "return every outcome, as a list of (probability, successor, reward, terminated)."
            )

    def _step(self, states: States, actions: Ints) -> Transitions:
        def pair(row: int) -> str:
            return f"{self.space.text(states[row])} under action {self._name(actions[row])}"

        if not len(states):
            return Transitions(np.zeros(0, np.int64), states.copy(), np.zeros(0), np.zeros(0), np.zeros(0, bool))
        ask = self._ask_batch if named_states.is_batched(self._function) else self._ask_each
        listed = ask(self.space.floats(states), np.asarray(actions), pair)
        outcomes.require_distributions(listed.source, listed.probability, len(states), pair)
        if not listed.probability.all():  # an outcome of probability zero need not be on the grid
            listed = _Listed._make(part[listed.probability > 0] for part in listed)
        if not (sound := np.isfinite(listed.reward) & ((listed.terminated == 0) | (listed.terminated == 1))).all():
            raise InputError(
                f"The dynamics give a reward that is not finite, or a `terminated` that is not true or false, for "
                f"{pair(listed.source[sound.argmin()])}. {_FORMS}"
            )
        successors, ended = self._on_grid(listed, pair), listed.terminated == 1
        found = Transitions(listed.source, successors, listed.probability, listed.reward, ended)
        return outcomes.tidy(self.space, found, pair)

    def _on_grid(self, listed: _Listed, pair: Callable[[int], str]) -> States:
        successors, on_grid = named_states.snap_states(self.space, listed.values)
        if not on_grid.all():
            row, column = np.argwhere(~on_grid)[0]
            raise InputError(
                f"The dynamics lead from {pair(listed.source[row])} to "
                f"{named_states.values_text(self.space, listed.values[row])}, where {self.space.names[column]} is off "
                "the grid. Dynamics are never rounded: give factors whose values hold every successor. If the "
                "state is continuous, write its equations as a [plant] (`plant=` in Python) in place of `dynamics`."
            )
        return successors

    def _ask_each(self, values: Floats, actions: Ints, pair: Callable[[int], str]) -> _Listed:
        source: list[int] = []
        found: list[_Outcome] = []
        row = 0

        def where() -> str:
            return f"at {pair(row)}"

        moves = self._given_actions(actions, named_states.as_values)
        if isinstance(moves, dict):
            moves = [dict(zip(moves, own, strict=True)) for own in zip(*moves.values(), strict=True)]
        asked = zip(named_states.as_dicts(self.space, values), moves, strict=True)
        with users_code("dynamics"):  # one timer for the batch is cheaper than one for each call
            for row, (state, action) in enumerate(asked):
                if (row + 1) % _TICK_ROWS == 0:
                    running_budget().tick()
                for outcome in _outcomes(named_states.call(self._function, "dynamics", where, state, action), 1):
                    successor = named_states.in_order(self.space, outcome.successor, _SUCCESSOR)
                    found.append(_Outcome(outcome.probability, successor, outcome.reward, outcome.terminated))
                    source.append(row)
        probability, successors, reward, terminated = zip(*found, strict=True)
        columns = list(zip(*successors, strict=True))
        return self._listed(np.array(source), _Outcome(probability, columns, reward, terminated))

    def _ask_batch(self, values: Floats, actions: Ints, pair: Callable[[int], str]) -> _Listed:
        batch, moves = named_states.as_batch(self.space, values), self._given_actions(actions, named_states.as_column)
        given = named_states.call(self._function, "dynamics", lambda: f"in a batch from {pair(0)}", batch, moves)
        parts = []
        for outcome in _outcomes(given, 2):
            successor = outcome.successor
            if isinstance(successor, np.ndarray):
                successor = list(successor.T) if successor.ndim == 2 else [successor]
            columns = named_states.in_order(self.space, successor, _SUCCESSOR)
            parts.append(self._listed(np.arange(len(values)), outcome._replace(successor=columns)))
        return parts[0] if len(parts) == 1 else _Listed(*map(_interleaved, zip(*parts, strict=True)))

    def _given_actions(self, actions: Ints, form: Callable[[Factor, Array], Any]) -> Any:
        """The actions as the user's function takes them: a dict for heads or controls. Controls come as floats."""
        if isinstance(self.action, Controls):
            controls = actions.T if form is named_states.as_column else actions.T.tolist()
            return dict(zip(self.action.names, controls, strict=True))
        if not isinstance(self.action, Heads):
            return form(self.action, actions)
        parts = zip(self.action.heads, head_actions(actions, self.action.sizes).T, strict=True)
        return {head.name: form(head, own) for head, own in parts}

    def _name(self, action: Any) -> Any:
        return self.action.named(action) if isinstance(self.action, Controls) else self.action.value(int(action))

    def _listed(self, source: Ints, outcome: _Outcome) -> _Listed:
        """The outcome as arrays. Each of its fields may hold a value for every row, or one value for all rows."""
        factors = zip(self.space.factors, outcome.successor, strict=True)
        columns = [named_states.as_numbers(factor, column, _SUCCESSOR) for factor, column in factors]
        try:
            values, probability, reward, terminated = (
                np.stack([np.broadcast_to(column, len(source)) for column in columns], axis=1),
                *(
                    np.broadcast_to(np.asarray(part, np.float64), len(source)).copy()
                    for part in (outcome.probability, outcome.reward, outcome.terminated)
                ),
            )
        except (TypeError, ValueError):
            raise InputError(
                f"The domain's dynamics gave something other than a number for each state. {_FORMS}"
            ) from None
        return _Listed(source, values, probability, reward, terminated)


def _interleaved(parts: tuple[Array, ...]) -> Array:
    """Join the parts so that each state's outcomes stay together, which makes the later sort nearly free."""
    return np.stack(parts, axis=1).reshape(-1, *parts[0].shape[1:])


def _outcomes(given: Any, state_axes: int) -> list[_Outcome]:
    """The outcomes in whichever form the function returned. An array with `state_axes` axes is a whole successor."""
    if hasattr(given, "__next__"):
        given = named_states.call(list, "dynamics", lambda: "while listing outcomes", given)
    if not isinstance(given, list | tuple):
        return [_Outcome(1.0, given)]
    if all(isinstance(item, list | tuple) for item in given):
        if given and all(2 <= len(item) <= 4 for item in given):
            return [_Outcome(*item) for item in given]
    elif not isinstance(given[0], Mapping | list | tuple) and getattr(given[0], "ndim", 0) != state_axes:
        return [_Outcome(1.0, given)]
    elif len(given) <= 3 and not any(isinstance(item, Mapping) for item in given[1:]):
        return [_Outcome(1.0, *given)]
    raise InputError(f"The domain's dynamics gave {str(given)[:120]}. {_FORMS}")


def _weighted_states(space: Space, given: Any) -> tuple[States, Floats]:
    """States and weights from a condition, a state, an (n, k) array, or a list of states or of (weight, state)."""
    if isinstance(given, str) and (_CONDITION.search(given) or given.strip() in space.shorthands):
        met = valid_states(space, space.expression(given, "`initial`"))
        states = np.concatenate([np.empty((0, len(space)), np.int64), *met])
        return states, np.ones(len(states))
    if isinstance(given, np.ndarray) and given.dtype.kind in "iuf" and given.shape[1:] == (len(space),):
        values, weights = given.astype(np.float64), np.ones(len(given))
    else:
        pairs = [_weighted(item) for item in _initial_items(space, given)]
        values = np.array([_initial_values(space, state) for _, state in pairs], np.float64).reshape(-1, len(space))
        weights = np.array([weight for weight, _ in pairs])
    states, on_grid = named_states.snap_states(space, values)
    if not on_grid.all():
        text = named_states.values_text(space, values[on_grid.all(axis=1).argmin()])
        raise InputError(
            f"The initial state {text} is off the grid. Start in states of the domain, or, "
            "if the state is continuous, write its equations as a [plant] (`plant=` in Python)."
        )
    return states, weights


def _initial_items(space: Space, given: Any) -> list[Any]:
    """The states in `initial`, each perhaps with a weight. With several factors, a flat list is a single state."""
    if isinstance(given, str | Mapping) or not np.iterable(given):
        return [given]
    items = list(given)
    lone_values = all(not np.iterable(item) or (isinstance(item, str) and "," not in item) for item in items)
    return [items] if items and lone_values and len(space) > 1 else items


def _weighted(item: Any) -> tuple[float, Any]:
    if not (isinstance(item, tuple | list) and len(item) == 2):
        return 1.0, item
    for weight, state in (item, item[::-1]):
        whole_state = isinstance(state, Mapping | tuple | list) or (isinstance(state, str) and "=" in state)
        if whole_state and hasattr(weight, "__float__"):
            return float(weight), state
    return 1.0, item


def _initial_values(space: Space, state: Any) -> Floats:
    if isinstance(state, str):
        return np.array(readings(space, state), np.float64)
    return named_states.as_row(space, state, "An initial state")
