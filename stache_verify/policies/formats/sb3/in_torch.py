"""A rebuilt policy's layers, run in torch as SB3 runs them. Only exact scores, controls and near ties need this."""

from weakref import WeakKeyDictionary

from stache_verify.kernel.arrays import Array
from stache_verify.policies.formats.sb3.weights import ACTIVATIONS, Sb3Layer, Tower
from stache_verify.runtime.errors import needing

with needing("An SB3 policy's exact answer, as at a near tie or for a control,", "torch"):
    import torch
    from torch.nn import functional

STATELESS = {name: getattr(torch.nn, name)().eval() for name in (*ACTIVATIONS, "Flatten") if name != "PReLU"}

# Each layer's weights, copied into memory that torch allocates, since alignment can decide the order of a sum. They are
# not stored on the layers, so that a policy can be sent to a worker that has not imported torch.
_TENSORS: WeakKeyDictionary[Sb3Layer, list] = WeakKeyDictionary()


def run_tower(
    tower: Tower, parts: list[Array], scaled: list[bool], states: list[Array]
) -> tuple[torch.Tensor, list[Array]]:
    """The tower's result, and the next values of its LSTM's `states`, if it has any.

    `parts` are the observation's arrays. Those that are `scaled` are images, which SB3 divides by 255.
    """
    features = []
    for steps, part, divide in zip(tower.extractors, parts, scaled, strict=True):
        shareable = part.flags.writeable and min(part.strides) >= 0
        tensor = torch.from_numpy(part if shareable else part.copy()).float()
        features.append(_run_steps(steps, tensor / 255.0 if divide else tensor))
    latent = features[0] if len(features) == 1 else torch.cat(features, dim=1)
    if tower.lstm:
        latent, states = _run_lstm(tower, latent, states)
    return _run_steps(tower.head, latent), states


def _run_steps(steps: tuple[Sb3Layer, ...], x: torch.Tensor) -> torch.Tensor:
    for step in steps:
        if step.name in STATELESS:
            x = STATELESS[step.name].forward(x)
            continue
        weight, bias = tensors_of(step)
        if step.name == "Linear":
            x = functional.linear(x, weight, bias)
        elif step.name == "Conv2d":
            x = functional.conv2d(x, weight, bias, step.stride)
        else:
            x = functional.prelu(x, weight)
    return x


def _run_lstm(tower: Tower, features: torch.Tensor, states: list[Array]) -> tuple[torch.Tensor, list[Array]]:
    """One step, by the operator that `nn.LSTM` calls. Returns the output, and the next hidden and cell states."""
    in_torchs_order = []  # for each layer: its two weights, and then its two biases
    for from_input, from_state in tower.lstm:
        weights, biases = zip(tensors_of(from_input), tensors_of(from_state), strict=True)
        in_torchs_order += [*weights, *biases]
    given, state = [tensor for tensor in in_torchs_order if tensor is not None], [*map(torch.from_numpy, states)]
    has_biases = len(given) == len(in_torchs_order)
    with torch.no_grad():
        output, *after = torch.lstm(features[None], state, given, has_biases, len(tower.lstm), 0.0, False, False, False)
    return output[0], [part.numpy() for part in after]


def tensors_of(step: Sb3Layer) -> list:
    """The layer's weight and bias. Each is None if it has none."""
    if step not in _TENSORS:
        _TENSORS[step] = [None if array is None else torch.tensor(array) for array in (step.weight, step.bias)]
    return _TENSORS[step]
