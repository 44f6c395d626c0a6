"""Small policies with controls, scores or heads, and what torch gives for each state alone."""

from fractions import Fraction

import numpy as np
import torch

from stache_verify import Domain, Factor
from stache_verify.space.numbers import exact_text
from tests.worlds import network

HEADS = {"gear": ["low", "high"], "steer": ["left", "straight", "right"]}
KINDS = {"controls": (2, {"controls": ["u", "v"]}), "scores": (3, {"actions": 3}), "heads": (5, {"actions": HEADS})}
PLANE = [Factor.numerical(name, -1, 1, 0.125) for name in "xy"]


def domain_of(world, kind):
    return Domain(world.domain.space.factors, valid=world.valid_text, **KINDS[kind][1])


def policy_of(world, kind, seed, style="plain"):
    """A controller is clipped, so that many states share one value."""
    module = network(seed, len(world.sizes), "Tanh" if seed % 2 else "ReLU", style, KINDS[kind][0])
    return module.append(torch.nn.Hardtanh(-1.5, 1.5)) if kind == "controls" and seed % 3 == 0 else module


def outputs_of(module, states):
    with torch.no_grad():
        rows = {state: module(torch.tensor([state], dtype=torch.float32))[0].tolist() for state in states}
    return {state: list(map(Fraction, row)) for state, row in rows.items()}


def action_of(kind, outputs):
    if kind == "controls":
        return {"u": float(outputs[0]), "v": float(outputs[1])}
    if kind == "scores":
        return int(np.argmax(outputs))
    return {"gear": HEADS["gear"][np.argmax(outputs[:2])], "steer": HEADS["steer"][np.argmax(outputs[2:])]}


def differ(kind, old, new, tolerance):
    if kind == "controls":
        return any(abs(a - b) > tolerance for a, b in zip(old, new, strict=True))
    return action_of(kind, old) != action_of(kind, new)


def written(number):
    return f"({exact_text(number)})"


def linear(rows, bias=None):
    layer = torch.nn.Linear(len(rows[0]), len(rows))
    layer.weight.data = torch.tensor(rows, dtype=torch.float32)
    layer.bias.data = torch.tensor(bias or [0] * len(rows), dtype=torch.float32)
    return layer
