"""What a function or a network returned, read as actions, as scores or as controls."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array, Floats, Ints, Mask
from stache_verify.kernel.heads import head_columns, joint_code
from stache_verify.kernel.network.graph import Network
from stache_verify.kernel.network.operations import Affine
from stache_verify.kernel.reading import counted
from stache_verify.policies.policy import Output, Policy
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError, PolicyError
from stache_verify.space.actions import Actions, Controls, Heads, head_sizes
from stache_verify.space.factor import Factor

_REMEDY = "Return one action (its index or name), or one score per action."


def read_answers(answers: Array, rows: int, action: Actions) -> Output:
    """Read a batch of answers. One value per row is the action itself; several values per row are scores.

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
    if isinstance(action, Controls):
        return _read_controls(answers.reshape(rows, -1), action)
    if isinstance(action, Heads):
        return _read_heads(answers.reshape(rows, -1), action)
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


def _read_controls(answers: Array, controls: Controls) -> Output:
    if answers.dtype.kind not in "biuf" or np.ma.is_masked(answers) or answers.shape[1] != len(controls.names):
        raise PolicyError(
            f"The policy returned {answers[0].tolist()!r:.80}, but the domain's controls are "
            f"{', '.join(controls.names):.200}. Return one number for each, or correct `controls`."
        )
    return Output.of_controls(np.asarray(answers if answers.dtype.kind == "f" else answers.astype(np.float64)))


def _read_heads(answers: Array, action: Heads) -> Output:
    """Read one action per head, or all heads' scores joined. If all heads are binary, a float per head is a logit."""
    sizes, width = action.sizes, answers.shape[1]
    if width == len(sizes) and answers.dtype.kind == "f" and set(sizes) == {2} and not np.ma.is_masked(answers):
        return read_scores(binary_scores(answers), sizes)
    if width == len(sizes):
        parts = np.column_stack([read_actions(own, head) for own, head in zip(answers.T, action.heads, strict=True)])
        for own, head in zip(parts.T, action.heads, strict=True):
            if len(unknown := own[(own < 0) | (own >= head.size)]):
                raise PolicyError(
                    f"The policy returned action {unknown[0]} for the head {head.name}, whose actions are 0 to "
                    f"{head.size - 1}. Fix the policy, or correct the domain's `actions`."
                )
        return Output(joint_code(parts, sizes))
    if width != sum(sizes) or answers.dtype.kind not in "biuf":
        raise PolicyError(
            f"The policy returned {answers[0].tolist()!r:.80}, but the domain has {_described(action)}. "
            f"Return an action for each head, or their {sum(sizes):,} scores joined."
        )
    return read_scores(answers, sizes)


def binary_scores(logits: Floats) -> Floats:
    """Turn each binary head's logit into the two scores (0, logit). So a logit of 0 gives action 0."""
    return np.stack((np.zeros_like(logits), logits), axis=2).reshape(len(logits), -1)


def binary_network(network: Network) -> Network:
    """The network with `binary_scores` applied to its outputs."""
    pairs = Affine(binary_scores(np.eye(network.width)).T, np.zeros(2 * network.width), exact=True)
    return replace(network, output=network.output.then(pairs))


def read_scores(given: Array, heads: Sequence[int] = ()) -> Output:
    """The first best action of each row, or of each head, among those whose score is not masked."""
    scores, allowed = np.asarray(given), None
    if np.ma.is_masked(given):
        allowed = ~np.ma.getmaskarray(given)
        if not allows_an_action(allowed, heads).all():
            raise PolicyError(
                "All the policy's scores for a state are masked, so it has no action. "
                "Leave one unmasked, or leave such states out with the domain's `valid`."
            )
        if scores.dtype.kind == "f":  # the score of an action that is not allowed may be NaN
            scores = np.where(np.isnan(scores) & ~allowed, -np.inf, scores)
    actions = best_allowed(scores, allowed, heads)
    return Output(actions, scores if scores.dtype.kind == "f" else scores.astype(np.float64), allowed)


def allows_an_action(allowed: Mask, heads: Sequence[int]) -> Mask:
    """For each row, whether every head has an allowed action."""
    parts = head_columns(heads or allowed.shape[1:])
    return np.logical_and.reduce([allowed[:, part].any(axis=1) for part in parts])


def best_allowed(scores: Array, allowed: Mask | None, heads: Sequence[int] = ()) -> Ints:
    """The first allowed maximum of each row, even if it is -inf. With heads, the row-major code of their choices."""
    if heads:
        own = [best_allowed(scores[:, p], None if allowed is None else allowed[:, p]) for p in head_columns(heads)]
        return joint_code(np.column_stack(own), heads)
    if allowed is None:
        return np.asarray(scores.argmax(axis=1))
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
                f"{_REMEDY} If it is a continuous action, name it in the domain: controls = ['torque']."
            )
        return answers.astype(np.int64)
    values = [value.item() if isinstance(value, np.generic) else value for value in answers.tolist()]
    if odd_values := [value for value in values if not isinstance(value, str | int)]:
        raise PolicyError(f"The policy returned {odd_values[0]!r:.80}, which is not an action. {_REMEDY}")
    codes = {value: action_code(value, action) for value in dict.fromkeys(values)}
    return np.array([codes[value] for value in values], np.int64)


def action_code(name: str | int, action: Factor | None) -> int:
    """The index of an action that is given by its name or its index."""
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
    """Convert a number, a name, an array, a torch tensor or SB3's (action, state) pair to an array."""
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


def require_actions(policy: Policy, action: Actions) -> None:
    """Raise PolicyError unless the actions, heads or controls that the policy declares are the domain's."""
    if policy.control_count is not None:
        own = counted(policy.control_count, "control")
        fits = isinstance(action, Controls) and len(action.names) == policy.control_count
        remedy = "Name them in the domain, as in controls = ['torque']"
    elif policy.head_sizes:
        own, fits = _heads(policy.head_sizes), policy.head_sizes == head_sizes(action)
        remedy = "Name them in the domain, as in actions = { gear = 2, steer = ['left', 'right'] }"
    elif policy.action_count is not None and action is not None:
        own = f"{policy.action_count:,} actions"
        fits = type(action) is Factor and action.size == policy.action_count
        remedy = "Correct `actions`"
    else:
        return
    if not fits:
        raise PolicyError(
            f"The policy has {own}, but the domain has {_described(action)}. "
            f"{remedy}, or give the domain that the policy was trained on."
        )


def _described(action: Actions) -> str:
    if isinstance(action, Controls):
        return counted(len(action.names), "control")
    if isinstance(action, Heads):
        return _heads(action.sizes)
    return "no `actions` or `controls`" if action is None else counted(action.size, "action")


def _heads(sizes: Sequence[int]) -> str:
    return f"{counted(len(sizes), 'head')} of {', '.join(map(str, sizes))} actions"
