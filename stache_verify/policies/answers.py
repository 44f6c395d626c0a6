"""What a function or a network returned, read as actions or as scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stache_verify.policies.policy import Output
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError, PolicyError
from stache_verify.space.arrays import Array, Ints, Mask
from stache_verify.space.factor import Factor

_REMEDY = "Return one action (its index or name), or one score per action."


def read_answers(answers: Array, rows: int, action: Factor | None) -> Output:
    """One entry or one column per row is the action itself. Only several columns are scores.

    In a NumPy masked array, a masked score is an action that is not allowed.
    """
    if answers.ndim == 0 and rows == 1:
        answers = answers[None]
    if answers.ndim == 0 or len(answers) != rows:
        raise PolicyError(
            f"The policy returned shape {answers.shape} for a batch of {rows:,}. "
            "A batched policy must return one action, or one row of scores, for each observation."
        )
    if sum(size != 1 for size in answers.shape[1:]) > 1 or (rows and not answers.size):
        raise PolicyError(f"The policy returned shape {answers.shape[1:]} for one observation. {_REMEDY}")
    if answers.size == rows:
        return Output(read_actions(answers.reshape(rows), action))
    scores = answers.reshape(rows, -1)
    if scores.dtype.kind not in "biuf":
        raise PolicyError(f"The policy returned {scores[0].tolist()!r:.80}, which are not numbers. {_REMEDY}")
    if action is not None and scores.shape[1] != action.size:
        raise PolicyError(
            f"The policy returned {scores.shape[1]:,} scores, but the domain has {action.size:,} actions. {_REMEDY}"
        )
    return read_scores(scores)


def read_scores(given: Array) -> Output:
    """The first best action of each row, among those whose score is not masked."""
    scores, allowed = np.asarray(given), None
    if np.ma.is_masked(given):
        allowed = ~np.ma.getmaskarray(given)
        if not allowed.any(axis=1).all():
            raise PolicyError(
                "All the policy's scores for a state are masked, so it has no action. "
                "Leave one unmasked, or leave such states out with the domain's `valid`."
            )
        if scores.dtype.kind == "f":  # a NaN under the mask is no fault
            scores = np.where(np.isnan(scores) & ~allowed, -np.inf, scores)
    actions = scores.argmax(axis=1) if allowed is None else best_allowed(scores, allowed)
    return Output(actions, scores if scores.dtype.kind == "f" else scores.astype(np.float64), allowed)


def best_allowed(scores: Array, allowed: Mask) -> Ints:
    """The first allowed maximum of each row, even if that is minus infinity."""
    best = np.where(allowed, scores, scores.min(axis=1, keepdims=True)).max(axis=1, keepdims=True)
    return np.asarray((allowed & ~(scores < best)).argmax(axis=1))


def read_actions(answers: Array, action: Factor | None) -> Ints:
    if np.ma.is_masked(answers):
        raise PolicyError(f"The policy gives a masked value, which is not an action. {_REMEDY}")
    answers = np.asarray(answers)
    if answers.dtype.kind in "biu":
        return answers.astype(np.int64)
    if answers.dtype.kind == "f":
        whole = (answers == np.floor(answers)) & (np.abs(answers) <= limits.ACTIONS)
        if not whole.all():
            odd = answers[~whole][0]
            raise PolicyError(
                f"The policy returned the single number {'NaN' if np.isnan(odd) else odd}, which is not an action. "
                f"{_REMEDY} Continuous actions cannot be verified: round them to a few in a function."
            )
        return answers.astype(np.int64)
    values = [value.item() if isinstance(value, np.generic) else value for value in answers.tolist()]
    if odd_values := [value for value in values if not isinstance(value, str | int)]:
        raise PolicyError(f"The policy returned {odd_values[0]!r:.80}, which is not an action. {_REMEDY}")
    codes = {value: action_code(value, action) for value in dict.fromkeys(values)}
    return np.array([codes[value] for value in values], np.int64)


def action_code(name: str | int, action: Factor | None) -> int:
    """Of an action given by its name or its index."""
    if action is None:
        if str(name).isdecimal() and len(str(name)) < 10:
            return int(name)
        raise PolicyError(
            f"The policy gives the action {name!r:.80}, but the domain names no actions. "
            "List `actions` in the domain, or give the action's index."
        )
    try:
        return action.nearest(action.reading(name))
    except InputError as error:
        raise PolicyError(f"The policy gives the unknown action {name!r:.80}: {error}") from None


def as_array(answer: Any) -> Array:
    """Of a number, a name, an array, a torch tensor or SB3's (action, state) pair."""
    if isinstance(answer, tuple) and len(answer) == 2:
        if answer[1] is None or isinstance(answer[1], tuple | dict):
            answer = answer[0]
        elif all(hasattr(part, "dtype") for part in answer) and len({_plain(part).dtype.kind for part in answer}) > 1:
            raise PolicyError(f"The policy returned a pair, perhaps of an action and its value. {_REMEDY}")
    try:
        return _plain(answer)
    except (ValueError, TypeError, RuntimeError):
        raise PolicyError(f"The policy returned {answer!r:.80}, which is not an action. {_REMEDY}") from None


def _plain(answer: Any) -> Array:
    if hasattr(answer, "detach"):
        tensor = answer.detach().cpu()
        return np.asarray((tensor.float() if "bfloat" in str(tensor.dtype) else tensor).numpy())
    if isinstance(answer, tuple | list) and answer and hasattr(answer[0], "detach"):
        return np.array([_plain(item) for item in answer])
    return with_masks(answer)


def with_masks(value: Any) -> Array:
    """`np.asarray`, but masked arrays keep their masks, inside lists too."""
    if isinstance(value, np.ma.MaskedArray):
        return value
    if isinstance(value, tuple | list) and _holds_masks(value):
        return np.ma.stack([with_masks(item) for item in value])
    return np.asarray(value)


def _holds_masks(items: Sequence[Any]) -> bool:
    kinds = set(map(type, items))
    if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
        return True
    return bool(kinds & {list, tuple}) and any(_holds_masks(item) for item in items if type(item) in (list, tuple))


def require_action_count(count: int | None, action: Factor | None) -> None:
    if count is not None and action is not None and count != action.size:
        raise PolicyError(
            f"The policy has {count:,} actions, but the domain has {action.size:,}. "
            "Give the domain that the policy was trained on."
        )
