"""The policies of the example certificates. A function's hash covers this file, so put new ones in another."""

import torch


def _valve(threshold):
    network = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU(), torch.nn.Linear(2, 2))
    values = [[1.0, 0.5], [0.0, 1.0]], [-0.25, -0.5], [[0.0, 0.0], [1.0, 1.0]], [threshold, 0.0]
    network.load_state_dict(dict(zip(network.state_dict(), map(torch.tensor, values), strict=True)))
    return network


valve, cautious_valve = _valve(0.5625), _valve(0.5)


def lake(square):
    return 2 if square >= 12 or square < 2 else 1
