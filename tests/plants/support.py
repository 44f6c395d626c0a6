"""Small closed loops whose answers can be worked out by hand."""

import torch

from stache_verify import Domain, Factor


def linear(*rows, bias=None):
    """A network of one layer, with a row of weights for each output."""
    net = torch.nn.Sequential(torch.nn.Linear(len(rows[0]), len(rows)))
    net.load_state_dict({"0.weight": torch.tensor(rows), "0.bias": torch.tensor(bias or [0.0] * len(rows))})
    return net


def line(returns=None, **plant):
    """A point on a line. By default it moves by its one control, from [-0.1, 0.1]."""
    table = {"initial": {"x": [-0.1, 0.1]}, "next": {"x": "x + u"}} | plant
    return Domain([Factor.numerical("x", -1, 1, 0.1)], **(returns or {"controls": ["u"]}), plant=table)


def windy(**plant):
    """Under `linear([-0.5])`, |x| tends to at most 0.2, plus the sensor's error."""
    return line(disturbance={"wind": [-0.1, 0.1]}, next={"x": "x + u + wind"}, **plant)


def always(condition, **more):
    return {"name": condition, "always": condition, "over": "reachable", **more}


def eventually(goal, **more):
    return {"name": goal, "eventually": goal, **more}
