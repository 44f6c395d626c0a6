"""From Gymnasium spaces, or a built-in, to the parts of a domain file."""

import keyword
import math
import re
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from stache_verify.domains.domain import Domain
from stache_verify.domains.drafting import ranges
from stache_verify.domains.drafting.known import Known
from stache_verify.domains.encoders.standard import STANDARD
from stache_verify.kernel.arrays import Floats
from stache_verify.kernel.factors import Kind
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError
from stache_verify.space.actions import read_action
from stache_verify.space.factor import Factor, grid_factor

_IN_PYTHON = "Use a built-in, or write a Python Domain with an encoder and pass it as --domain file.py:name."


@dataclass
class Draft:
    name: str
    actions: list[str] | int | dict[str, int] | None  # names or a count; for heads, a count by each head's name
    factors: list[Factor] = field(default_factory=list)
    remarks: dict[str, str] = field(default_factory=dict)  # by factor: where its range comes from
    controls: list[str] | None = None
    control_ranges: str = ""  # as text for a comment, such as "torque -2 to 2"
    encoding: str = "vector"
    items: list[str] | None = None
    shape: list[int] | dict[str, list[int] | int] | None = None  # a dict for an observation that is a dict
    env_args: dict[str, Any] = field(default_factory=dict)
    valid: str | None = None
    shorthands: dict[str, str] = field(default_factory=dict)
    plant: dict[str, Any] | None = None  # with the keys of [plant]
    notes: list[str] = field(default_factory=list)  # for the top of the file
    warnings: list[str] = field(default_factory=list)  # for the top of the file and for the terminal
    range_warnings: list[str] = field(default_factory=list)  # like `warnings`, but dropped if a log gives the ranges


@dataclass(frozen=True)
class _Entry:
    """One number of an observation."""

    name: str
    low: float
    high: float
    kind: Kind | None  # None for a real number

    @property
    def unbounded(self) -> bool:
        return max(-self.low, self.high) >= ranges.UNBOUNDED


def from_builtin(domain: Domain, encoding: str | None = None) -> Draft:
    standard = encoding or next((name for name in domain.encoders if name in STANDARD), None)
    actions = domain.describe()["actions"]
    factors = [_factor(f.name, None, *map(float, f.ends)) if f.fractional else f for f in domain.space.factors]
    draft = Draft(domain.name, actions, factors, encoding=standard or "vector")
    draft.env_args = {key: value for key, value in domain.origin["arguments"].items() if key != "seed"}
    draft.valid, draft.shorthands = domain.space.valid_text, domain.space.shorthands
    draft.notes.append(
        f"{domain.name} is built in: --domain {domain.name} needs no file, and has what a file cannot hold, "
        "such as dynamics and the environment's own observations."
    )
    if standard is None:
        draft.warnings.append(
            f"This file gives the policy a vector of the factors. For one that takes {domain.name}'s own observations, "
            f"pass --domain {domain.name}."
        )
    return draft


def from_spaces(
    name: str, observations: Any, actions: Any, known: Known | None, rollouts: ranges.DraftRollouts | None = None
) -> Draft:
    """Draft from Gymnasium spaces (`actions` may be None). Rollouts fill in missing bounds and test doubtful ones."""
    entries = _entries(observations, "")
    if not 1 <= len(entries) <= limits.FACTORS:
        raise _unfit(f"has {len(entries):,} numbers, where a file takes from 1 to {limits.FACTORS} factors")
    draft = Draft(name, None)
    names = known.factors if known else _distinct([entry.name for entry in entries])
    entries = [
        _Entry(own, 0, 1, "categorical") if known and own in known.switches else replace(entry, name=own)
        for own, entry in zip(names, entries, strict=True)
    ]
    # Rollouts can test the declared bounds only if no wrapper has changed the environment's observation space.
    testable = rollouts is not None and observations == rollouts.env.observation_space
    doubted = testable and known is None and any(entry.kind is None for entry in entries)
    open_ended = ", ".join(entry.name for entry in entries if entry.unbounded)
    seen, by_policy, misfits = None, False, []
    if rollouts is not None and (open_ended or (doubted and rollouts.load_actor is not None)):
        seen, by_policy = rollouts.observed(partial(_flat, observations))
        if seen.shape[1:] != (len(entries),) or not np.isfinite(seen).all():
            raise InputError(
                f"The observations of {name} are not finite numbers in its observation space. Correct them."
            )
    for i, entry in enumerate(entries):
        low, high, runs = entry.low, entry.high, None if seen is None else seen[:, i]
        if entry.unbounded:
            usual = known.usual[i] if known and known.usual else (-1.0, 1.0)
            low, high, draft.remarks[entry.name] = _missing_bounds(entry, runs, usual, by_policy)
        elif runs is not None and testable and entry.kind is None:
            low, high = ranges.corrected(low, high, runs.min(), runs.max(), by_policy and known is None)
            if (low, high) != (entry.low, entry.high):
                misfits.append(entry.name)
                declared = f"The declared bounds are {entry.low:g} to {entry.high:g}."
                draft.remarks[entry.name] = f"{declared} {_from_runs(runs, by_policy)}"
        draft.factors.append(factor := _factor(entry.name, entry.kind, low, high))
        if factor.step > 1 and factor.denominator == 1:
            draft.remarks.setdefault(entry.name, "If this is a count or a code, set step = 1 and real = false.")
    if open_ended and seen is None:
        draft.range_warnings.append(
            f"A bound is infinite for {open_ended}, and there is no environment to run, so those ranges are "
            "placeholders. Edit them, or pass --env ENV_ID."
        )
    elif open_ended:
        draft.range_warnings.append(
            f"A bound is infinite for {open_ended}; those ranges come from rollouts. Check them."
        )
    if misfits:
        draft.range_warnings.append(
            f"The declared bounds of {', '.join(misfits)} are passed by runs, or far wider than all runs; "
            "those ranges come from rollouts. Check them."
        )
    if known and known.angles:
        join_angles(draft, known.angles)
    _describe_observation(draft, observations)
    _name_actions(draft, actions, known)
    return draft


def join_angles(draft: Draft, angles: tuple[tuple[str, str, str], ...]) -> None:
    """Replace each cosine and sine by their angle. As independent factors, most of their pairs would be impossible."""
    factors = {factor.name: factor for factor in draft.factors}
    items = {name: name for name in factors}
    for angle, cosine, sine in angles:
        factors[cosine] = _factor(angle, None, -math.pi, math.pi)
        del factors[sine]
        items |= {cosine: f"cos({angle})", sine: f"sin({angle})"}
        draft.remarks[angle] = "In radians. The policy sees its cosine and its sine: see `items` below."
    draft.factors, draft.items = list(factors.values()), list(items.values())


def _name_actions(draft: Draft, actions: Any, known: Known | None) -> None:
    def names(stem: str, count: int) -> list[str]:
        if count > limits.OUTPUT_NAMES:
            raise InputError(
                f"There are {count:,} {stem}s, and the limit is {limits.OUTPUT_NAMES:,}. "
                "Write the domain for a function that returns only those in question."
            )
        own = [stem] if count == 1 else [f"{stem}_{i}" for i in range(count)]
        return _distinct([factor.name for factor in draft.factors] + own)[-count:]

    kind = type(actions).__name__
    if np.any(getattr(actions, "start", 0)):
        raise InputError(f"The actions of {draft.name} start at {actions.start}. Wrap it so that they count from 0.")
    if kind == "Discrete":
        draft.actions = list(known.actions) if known else int(actions.n)
    elif kind in ("MultiDiscrete", "MultiBinary"):
        sizes = actions.nvec.ravel().tolist() if kind == "MultiDiscrete" else [2] * math.prod(actions.shape)
        draft.actions = dict(zip(names("head", len(sizes)), sizes, strict=True))
        read_action(draft.actions)  # refuses too many combinations
    elif kind == "Box":
        draft.controls = list(known.controls) if known else names("control", math.prod(actions.shape))
        bounds = zip(draft.controls, actions.low.ravel(), actions.high.ravel(), strict=True)
        draft.control_ranges = ", ".join(f"{n} {low:g} to {high:g}" for n, low, high in bounds if high - low < np.inf)
    else:
        cause = "The policy does not show its actions" if actions is None else f"The actions are a {kind}"
        draft.warnings.append(f"{cause}. Name what the policy returns in `actions` or `controls`.")


def _describe_observation(draft: Draft, observations: Any) -> None:
    """Set the draft's encoding or shape from the observation space, with advice where the user must decide."""
    kind = type(observations).__name__
    if kind == "Discrete":
        draft.encoding = "index"
        draft.notes.append(
            "The observation is one number. If it packs several quantities, replace its factor by one for each, the "
            "most significant first: the index stays the same, and distances gain a meaning."
        )
    elif kind == "Dict" and all(part.shape is not None for part in observations.values()):
        draft.shape = {str(key): _form(part) for key, part in observations.items()}
    elif kind in ("Dict", "Tuple"):
        draft.warnings.append(
            f"The observation is a {kind}; this file joins its numbers into one vector, in order. For a policy that "
            "takes it unflattened, write a Python Domain with these factors and an encoder."
        )
    elif len(observations.shape) > 1:
        draft.shape = list(observations.shape)


def _form(part: Any) -> list[int] | int:
    """The form of one part of a Dict observation: the size of a Discrete, or a shape."""
    return int(part.n) if type(part).__name__ == "Discrete" and not part.start else list(part.shape) or [1]


def _missing_bounds(
    entry: _Entry, seen: Floats | None, usual: tuple[float, float], by_policy: bool
) -> tuple[float, float, str]:
    if seen is None:
        width = usual[1] - usual[0]
        low = entry.low if entry.low > -ranges.UNBOUNDED else min(usual[0], entry.high - width)
        high = entry.high if entry.high < ranges.UNBOUNDED else max(usual[1], low + width)
        return low, high, "PLACEHOLDER: a bound is infinite. Set the range that the policy meets."
    low, high = ranges.widened(entry.low, entry.high, float(seen.min()), float(seen.max()))
    return low, high, f"A bound is infinite. {_from_runs(seen, by_policy)}"


def _from_runs(seen: Floats, by_policy: bool) -> str:
    acting = "the policy and with random actions" if by_policy else "random actions"
    return (
        f"{len(seen):,} steps of rollouts with {acting} saw {seen.min():.3g} to {seen.max():.3g}; "
        "the range is that, widened. Nothing is claimed outside it."
    )


def _factor(name: str, kind: Kind | None, low: float, high: float) -> Factor:
    """A factor over the range. It says `real = false` only if its grid holds every value that can occur."""
    first, last = math.floor(low), math.ceil(high)
    if kind is not None and last - first < limits.VALUES_PER_FACTOR:
        return grid_factor(name, kind, first, last).declared(False if kind == "numerical" else None)
    if kind == "categorical":
        return grid_factor(name, kind, *map(round, ranges.round_grid(first, last)))
    factor = grid_factor(name, "numerical", *ranges.round_grid(low, high))
    return factor if factor.fractional else factor.declared(True)


def _entries(space: Any, name: str) -> list[_Entry]:
    kind = type(space).__name__
    if kind in ("Dict", "Tuple"):
        parts = space.spaces.items() if kind == "Dict" else ((f"obs_{i}", part) for i, part in enumerate(space.spaces))
        return [entry for key, part in parts for entry in _entries(part, f"{name}_{key}" if name else str(key))]
    if kind == "Discrete":
        return [_Entry(name or "state", int(space.start), int(space.start + space.n) - 1, "categorical")]
    if kind not in ("Box", "MultiDiscrete", "MultiBinary"):
        raise _unfit(f"holds a {kind}")
    if len(space.shape) == 3 and space.dtype == np.uint8:
        raise _unfit(f"holds an image of shape {space.shape}, whose pixels are not factors")
    if (size := math.prod(space.shape)) > limits.FACTORS:
        raise _unfit(f"has {size:,} numbers, where a file takes at most {limits.FACTORS} factors")
    if kind == "Box":
        lows, highs, real = space.low, space.high, space.dtype.kind == "f"
    elif kind == "MultiDiscrete":
        lows, highs, real = space.start, space.start + space.nvec - 1, False
    else:
        lows, highs, real = np.zeros(space.shape), np.ones(space.shape), False
    names = [name] if name and size == 1 else [f"{name or 'obs'}_{i}" for i in range(size)]
    return [
        _Entry(entry, low, high, None if real else "categorical" if high - low == 1 else "numerical")
        for entry, low, high in zip(names, map(float, np.ravel(lows)), map(float, np.ravel(highs)), strict=True)
    ]


def _flat(space: Any, observation: Any) -> Floats:
    """The observation's numbers, in the order of `_entries`."""
    if type(space).__name__ not in ("Dict", "Tuple"):
        return np.array(observation, np.float64).ravel()
    parts = space.spaces.items() if isinstance(observation, dict) else enumerate(space.spaces)
    return np.concatenate([_flat(part, observation[key]) for key, part in parts])


def _distinct(names: list[str]) -> list[str]:
    """The names, changed where needed so that they are distinct and an expression can use them."""
    found: list[str] = []
    for name in names:
        name = re.sub(r"\W+", "_", name)
        name = name if name.isidentifier() else f"obs_{name}"
        while name in found or name == "action" or keyword.iskeyword(name):
            name += "_"
        found.append(name)
    return found


def _unfit(cause: str) -> InputError:
    return InputError(f"A domain file cannot describe this observation: it {cause}. {_IN_PYTHON}")
