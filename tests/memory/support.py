"""Tiny recurrent networks, and their own runs along an episode."""

import warnings

import numpy as np
import torch
from torch import nn

from stache_verify import Domain, Factor
from stache_verify.claims.subject import join
from stache_verify.policies.load import load_policy
from stache_verify.runtime.budget import Budget

FACTORS = [Factor.numerical(name, -2, 2, step=0.25) for name in "xy"]
CHOICE, CONTROL = Domain(FACTORS, actions=3), Domain(FACTORS, controls=["a", "b", "c"])
LAYERS = {
    "lstm": lambda: nn.LSTM(2, 4),
    "gru": lambda: nn.GRU(2, 4),
    "rnn": lambda: nn.RNN(2, 4),
    "two layers": lambda: nn.LSTM(2, 4, num_layers=2, bias=False),
    "relu": lambda: nn.RNN(2, 4, nonlinearity="relu"),
}


class Passed(nn.Module):
    """It takes its state and returns it: `scores, *state = module(observations, *state)`."""

    def __init__(self, layer="gru", seed=0, outputs=3):
        super().__init__()
        torch.manual_seed(seed)
        self.layer, self.head = LAYERS[layer](), nn.Linear(4, outputs)
        for weight in self.parameters():
            nn.init.normal_(weight, std=0.8)
        self.eval()

    def zeros(self):
        return [torch.zeros(self.layer.num_layers, 1, 4) for _ in range(1 + isinstance(self.layer, nn.LSTM))]

    def forward(self, obs, h, c=None):
        latent, state = self.layer(obs[None], h if c is None else (h, c))
        return self.head(latent[0]), *([state] if c is None else state)

    def along(self, rows):
        """The scores at each row of an episode."""
        state, found = self.zeros(), []
        with torch.no_grad():
            for row in np.asarray(rows, np.float32):
                scores, *state = self(torch.from_numpy(row[None]), *state)
                found.append(scores[0].numpy())
        return np.array(found)


class Buffered(nn.Module):
    """The same LSTM as legged_gym exports it, with its state in buffers."""

    def __init__(self, passed):
        super().__init__()
        self.layer, self.head = passed.layer, passed.head
        self.register_buffer("h", passed.zeros()[0])
        self.register_buffer("c", passed.zeros()[1])

    def forward(self, obs):
        latent, (h, c) = self.layer(obs.unsqueeze(0), (self.h, self.c))
        self.h[:] = h
        self.c[:] = c
        return self.head(latent.squeeze(0))


def to_onnx(module, path, batched=False, outputs=("scores", "h_out", "c_out")):
    state = module.zeros()
    inputs, outputs = ["obs", "h_in", "c_in"][: 1 + len(state)], list(outputs[: 1 + len(state)])
    axes = {name: {min(place, 1): "n"} for names in (inputs, outputs) for place, name in enumerate(names)}
    settings = {"input_names": inputs, "output_names": outputs, "dynamic_axes": axes if batched else None}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (torch.zeros(1, 2), *state), path, dynamo=False, **settings)
    return path


def subject_of(source, domain=CONTROL, **options):
    return join(domain, [load_policy(source, **options)], Budget())


def episodes_log(lengths, seed=0):
    """The columns of a log, and each episode's rows."""
    rows = np.random.default_rng(seed).uniform(-2, 2, (sum(lengths), 2))
    columns = {"episode": np.repeat(np.arange(len(lengths)), lengths), "x": rows[:, 0], "y": rows[:, 1]}
    return columns, np.split(rows, np.cumsum(lengths)[:-1])
