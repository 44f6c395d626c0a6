"""A Python callable as a policy."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from stache_verify.kernel.arrays import Array
from stache_verify.policies.answers import action_code, as_array, read_answers, with_masks
from stache_verify.policies.policy import Output, Policy
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.actions import Actions, Controls, Heads, head_sizes
from stache_verify.space.named_states import is_batched
from stache_verify.space.observation import Observations, ObservationSpec, count
from stache_verify.space.space import Space

Function = TypeVar("Function", bound=Callable[..., Any])


def batched(function: Function) -> Function:
    """Mark a policy or a mask as taking a whole batch of observations, and returning one answer for each."""
    try:
        function.batched = True  # type: ignore[attr-defined]
    except AttributeError:  # a bound method or a built-in takes no attributes
        return cast(Function, batched(functools.partial(function)))
    return function


def call(function: Callable[..., Any], observations: Observations, what: str) -> Any:
    """Call the user's function on a copy of the observations. Unless it is batched, return a list of rows' answers."""
    own = copy.deepcopy(observations)
    try:
        if is_batched(function):
            return function(own)
        # Copy each mutable answer at once, because the function may reuse one buffer for all its answers.
        return [a.copy() if isinstance(a, _MUTABLE) else a for a in map(function, _rows(own))]
    except (Exception, SystemExit) as error:
        raise PolicyError(
            f"The {what} raised {type(error).__name__}: {error}. "
            f"Fix it, or leave such states out with the domain's `valid`."
        ) from error


_MUTABLE = (np.ndarray, list, dict, set)


def _rows(observations: Observations) -> Any:
    if isinstance(observations, dict):
        parts = zip(*map(_rows, observations.values()), strict=True)
        return (dict(zip(observations, row, strict=True)) for row in parts)
    return observations.tolist() if observations.ndim == 1 else observations


class FunctionPolicy(Policy):
    kind = "Python function"
    pinned = False
    unreadable = "it is a Python function"

    def __init__(self, function: Callable[..., Any], sha256: str) -> None:
        self.function = function
        self.sha256 = sha256
        self.rowwise = not is_batched(function)
        self.action: Actions = None

    def bind(self, space: Space, action: Actions, spec: ObservationSpec) -> Policy:
        controls = len(action.names) if isinstance(action, Controls) else None
        return self.variant(action=action, head_sizes=head_sizes(action), control_count=controls)

    def evaluate(self, observations: Observations) -> Output:
        answers = call(self.function, observations, "policy")
        stacked = self._stack(answers) if self.rowwise else self._one(answers).copy()
        return read_answers(stacked, count(observations), self.action)

    def _stack(self, answers: list[Any]) -> Array:
        kinds = set(map(type, answers))
        if all(issubclass(kind, int | float | str | np.generic) for kind in kinds):
            return np.array(answers, object if str in kinds else None)
        if type(None) in kinds:
            return np.array([None] * len(answers))
        arrays = answers if kinds == {np.ndarray} else [self._one(answer) for answer in answers]
        try:
            return with_masks(arrays)
        except ValueError:
            if all(array.size == 1 for array in arrays):
                return with_masks([array.reshape(()) for array in arrays])
            shapes = " and ".join(str(shape) for shape in sorted({array.shape for array in arrays})[:2])
            raise PolicyError(
                f"The policy returned answers of different shapes, {shapes}. "
                "Return an action in every state, or as many scores in every state."
            ) from None

    def _one(self, answer: Any) -> Array:
        if isinstance(answer, dict) and isinstance(self.action, Controls | Heads):
            return _by_name(answer, self.action)
        if isinstance(self.action, Heads) and isinstance(answer, tuple | list) and str in map(type, answer):
            return np.array(answer, object)  # so that an index beside a name stays a number
        if not isinstance(answer, dict) or not self.rowwise or isinstance(self.action, Controls):
            return as_array(answer)
        scores = {action_code(name, self.action): score for name, score in answer.items()}
        if set(scores) != set(range(len(answer))):
            raise PolicyError(f"The policy returned scores for {list(answer)!r:.80}. Give each action one score.")
        return as_array([scores[code] for code in range(len(scores))])


def _by_name(answer: dict[Any, Any], action: Controls | Heads) -> Array:
    names = action.names
    if set(answer) != set(names):
        raise PolicyError(f"The policy returned values for {list(answer)!r:.80}. Give one for each of {list(names)}.")
    return _side_by_side([answer[name] for name in names])


def _side_by_side(parts: Sequence[Any]) -> Array:
    """Stack the parts as columns, without turning numbers into text where another part holds names."""
    arrays = [as_array(part) for part in parts]
    if len({array.shape for array in arrays}) > 1:
        raise PolicyError("The policy returned parts of different shapes. Give one value for each head or control.")
    named = any(array.dtype.kind == "U" for array in arrays)
    return np.stack([array.astype(object) if named else array for array in arrays], axis=-1)
