"""A draft as a commented TOML file."""

import textwrap
import tomllib
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import tomlkit
from tomlkit.exceptions import ConvertError
from tomlkit.items import Item

from stache_verify.domains.domain import Domain
from stache_verify.domains.domain_file import domain_from_table
from stache_verify.domains.drafting.draft import Draft
from stache_verify.runtime.errors import InputError
from stache_verify.space.factor import Factor

_WIDTH = 100
_PLANT_ADVICE = {
    "env": "The equations are compared with its steps, and witnesses are replayed in it.",
    "initial": "Where a run may start: a range or a number for each factor.",
    "ends": "The episode ends on entering such a state. Its time limit is ignored; `within` in a property sets one.",
    "slack": "How far a real step may be from the equations, in each factor. This covers the environment's rounding.",
    "let": "Names for the equations below, in order.",
    "next": "The state after one step.",
}


def domain_of(draft: Draft) -> Domain:
    """The domain that the draft's file would give."""
    return domain_from_table(tomllib.loads(toml_text(draft, draft.name), parse_float=Decimal))


def toml_text(draft: Draft, source: str) -> str:
    lines = _comment(f"A domain for {source}, written by `stache-verify init`. Edit it freely.")
    for paragraph in (*draft.notes, *draft.warnings):
        lines += ["#", *_comment(paragraph)]
    lines += ["", f"name = {_value(draft.name)}", ""]
    if draft.env_args:
        lines += ["# For gymnasium.make, whenever this environment is run.", f"env_args = {_value(draft.env_args)}", ""]
    lines += [*_action_lines(draft), ""]
    lines += _comment("States that break `valid` are never shown to the policy, and are in no result.")
    example = f"# valid = {_value(_example(draft.factors[0]))}"
    lines += [example if draft.valid is None else f"valid = {_value(draft.valid)}", ""]
    lines += _comment(
        "One factor for each quantity. Distance counts the steps of a numerical factor, any change of a categorical "
        "one as 1, and the short way round a cyclic one. Claims are about the grid's points, so choose each step as "
        "the smallest change that matters to you. For `audit`, a line such as `tolerance = 0.01` says how far a "
        "factor's sensor may be off."
    )
    for factor in draft.factors:
        lines += ["", "[[factor]]", *_comment(draft.remarks.get(factor.name, "")), *_factor_lines(factor)]
    if draft.shorthands:
        lines += ["", "# Named expressions, for `valid` and for properties.", "[shorthands]"]
        lines += _entries(draft.shorthands)
    lines += ["", "[observation]"]
    lines += _comment(
        'What the policy sees: "vector" (the factors\' values in order), "index" (the state\'s row-major rank), '
        '"one_hot_index" or "one_hot" (for each factor).'
    )
    if isinstance(draft.shape, dict):
        lines += _comment("`shape` divides the vector into the parts of a dict. For one flat vector, remove it.")
    given = {"encoding": draft.encoding, "items": draft.items, "shape": draft.shape}
    lines += _entries({key: value for key, value in given.items() if value})
    return "\n".join([*lines, *(_plant_lines(draft.plant) if draft.plant else ()), ""])


def _plant_lines(plant: dict[str, Any]) -> list[str]:
    advice = (
        'With a plant, over = "reachable" and `eventually` speak of every real-valued run. The ranges and steps above '
        "are no part of such a claim."
    )
    lines = ["", *_comment(advice), "[plant]"]
    for key, value in plant.items():
        if key == "slack" and "ends" not in plant:
            lines += _comment(
                "There is no `ends`, so runs go on for ever, even after a failure. State what must not happen as an "
                "`always` property."
            )
        if key == "let":
            lines += _comment("To allow for a push that is chosen anew at each step, name it here and use it below.")
            lines.append("# disturbance = { wind = [-0.0001, 0.0001] }")
        if key in ("let", "next"):
            lines += ["", *_comment(_PLANT_ADVICE[key]), f"[plant.{key}]"]
            lines += _entries(value)
        else:
            lines += [*_comment(_PLANT_ADVICE.get(key, "")), f"{key} = {_value(value)}"]
    return lines


def _action_lines(draft: Draft) -> list[str]:
    if draft.controls is not None:
        ranges = f" The environment takes {draft.control_ranges}." if draft.control_ranges else ""
        advice = f"The names of the real numbers that the policy returns, in its order.{ranges}"
        return [*_comment(advice), f"controls = {_value(draft.controls)}"]
    if isinstance(draft.actions, dict):
        advice = 'The heads in the policy\'s order, each with a count of actions or names such as ["off", "on"].'
        return [*_comment(advice), f"actions = {_value(draft.actions)}"]
    advice = 'The actions in the policy\'s order: a count, or names such as ["left", "right"].'
    return [*_comment(advice), "# actions = 2" if draft.actions is None else f"actions = {_value(draft.actions)}"]


def _factor_lines(factor: Factor) -> list[str]:
    described = factor.describe()
    lines = [f"name = {_value(factor.name)}", f"type = {_value(factor.kind)}"]
    if factor.labels is not None:
        return [*lines, f"values = {_value(described['labels'])}"]
    declared = ["real = true"] * factor.measured + ["real = false  # only these values occur"] * factor.discrete
    if factor.numbers is not None:
        return [*lines, f"values = [{', '.join(described['numbers'])}]", *declared]
    lines += [f"low = {described['low']}", f"high = {described['high']}"]
    if factor.step != 1 or factor.measured:
        lines.append(f"step = {described['step']}  # {factor.size:,} values")
    return lines + declared


def _example(factor: Factor) -> str:
    return f"{factor.name} {'!=' if factor.labels else '>'} {factor.value(0)!r}"


def _comment(text: str) -> list[str]:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return [f"# {line}" for line in textwrap.wrap(printable, _WIDTH - 2, break_on_hyphens=False)]


def _entries(table: Mapping[str, Any]) -> list[str]:
    return [f"{tomlkit.key(name).as_string()} = {_value(value)}" for name, value in table.items()]


def _value(value: Any) -> str:
    return _inline(value).as_string()


def _inline(value: Any) -> Item:
    """The value as TOML on one line, so a dict becomes an inline table."""
    if isinstance(value, dict):
        (table := tomlkit.inline_table()).update({str(key): _inline(inner) for key, inner in value.items()})
        return table
    if isinstance(value, list | tuple):
        (array := tomlkit.array()).extend(map(_inline, value))
        return array
    try:
        return tomlkit.item(value.item() if isinstance(value, np.generic) else value)
    except ConvertError:
        raise InputError(
            f"A domain file cannot hold the environment's argument {value!r:.80}, only numbers, true, false, text and "
            "lists. Leave it out, or register the environment with it under an id of its own."
        ) from None
