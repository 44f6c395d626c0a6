"""What a certificate is about, in full: its policies, and each part of its domain that gives a claim its meaning."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

from stache_verify.claims.document import Json
from stache_verify.claims.subject import Subject
from stache_verify.kernel.reading import counted, on_one_line, quoted_if_odd
from stache_verify.space.factor import Factor


def about(subject: Subject, certificate: Json) -> list[str]:
    """A line for each part. Numbers are exact, and nothing is cut short."""
    lines = []
    for oracle in subject.oracles:
        how = f"{oracle.encoder.name} encoding" + (", as a black box" if oracle.black_box else "")
        lines.append(f"Policy: {oracle.policy.kind}, SHA-256 {oracle.policy.sha256}, {how}.")
        if (history := oracle.policy.history) is not None:
            rows = counted(len(next(iter(history.values()))), "row")
            lines.append(f"History: its memory is that after the {rows} under policies[0].history in the file.")
    lines += _domain(subject)
    if certificate["kind"] == "diff" and certificate["claim"]["over"] == "rows":
        rows = json.dumps(certificate["proof"]["rows"], sort_keys=True, default=str)
        lines.append(f"Rows: those under proof.rows in the file, SHA-256 {hashlib.sha256(rows.encode()).hexdigest()}.")
    return lines


def _domain(subject: Subject) -> Iterator[str]:
    left = subject.domain.describe()
    origin = "user-defined" if left.pop("source") != "builtin" else f"built-in {left.pop('id')}"
    arguments = f" {json.dumps(given)}" if (given := left.pop("arguments", None)) else ""
    code = f", code SHA-256 {digest}" if (digest := left.pop("sha256", None)) else ""
    yield f"Domain: {quoted_if_odd(left.pop('name'))} ({origin}{arguments}{code})."
    yield from map(_factor, subject.space.factors, left.pop("factors"))
    if (valid := left.pop("valid")) is not None:
        yield f"Only states where {on_one_line(valid)}."
    yield from (f"Shorthand: {name} = {on_one_line(text)}" for name, text in left.pop("shorthands").items())
    yield from _answers(left.pop("actions"), left.pop("controls", None))
    observation = left.pop("observation")
    if observation["items"] is not None:
        yield f"Items of the vector encoding: {'; '.join(map(_item, observation['items']))}."
    if "plant" in left:
        yield from _plant(left.pop("plant"))
    yield from _others("Observation", observation, "encodings", "items")
    yield from _others("Domain", left, "dynamics", "versions")


def _factor(factor: Factor, stated: Json) -> str:
    if listed := stated.get("labels") or stated.get("numbers"):
        values = _names(listed)
    else:
        values = f"{stated['low']}..{stated['high']}" + (f" in steps of {stated['step']}" if "step" in stated else "")
    real = ", real" if factor.fractional else ", no values in between" if factor.labels is None else ""
    return f"Factor: {factor.name}, {factor.kind}{real}: {values}."


def _answers(actions: Any, controls: list[str] | None) -> Iterator[str]:
    if controls:
        yield f"Controls: {_names(controls)}."
    elif isinstance(actions, list) and isinstance(actions[0], dict):
        yield from (f"Actions of the head {head['head']}: {_names(head['actions'])}." for head in actions)
    elif actions is not None:
        yield f"Actions: {_names(actions)}."


def _names(listed: Iterable[str] | int) -> str:
    return f"0..{listed - 1}" if isinstance(listed, int) else ", ".join(map(quoted_if_odd, listed))


def _item(item: Any) -> str:
    """A factor's name, an expression or a constant."""
    return item if isinstance(item, str) else on_one_line(item.get("expression") or item["constant"])


def _plant(plant: Json) -> Iterator[str]:
    for heading, key in (("Start", "initial"), ("Parameters", "parameters"), ("Disturbance", "disturbance")):
        if ranges := [f"{name} {'..'.join(dict.fromkeys(ends))}" for name, ends in plant.pop(key, {}).items()]:
            yield f"{heading}: {', '.join(ranges)}."
    yield from (f"Let: {name} = {on_one_line(text)}" for name, text in plant.pop("let"))
    yield from (f"Next: {name} = {on_one_line(text)}" for name, text in plant.pop("next", {}).items())
    yield from (f"Rate: d{name}/dt = {on_one_line(text)}" for name, text in plant.pop("rates", {}).items())
    if "period" in plant:
        yield f"Period: {plant.pop('period')} from one decision to the next."
    if (slack := plant.pop("slack")) != "0":
        yield f"Slack: each next value may be off by {slack}."
    ends = plant.pop("ends")
    yield "No run ends." if ends is None else f"A run ends where {on_one_line(ends)}."
    yield from _others("Plant", plant)


def _others(owner: str, table: Json, *skipped: str) -> Iterator[str]:
    """A line for each remaining key of the table, so that no part of the description is left out."""
    for key, value in table.items():
        if key not in skipped and value not in (None, {}):
            yield f"{owner}'s {key}: {json.dumps(value, ensure_ascii=False)}."
