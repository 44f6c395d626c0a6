"""A rebuilt policy's layers, run in torch as SB3 runs them. Only exact scores, controls and near ties need this."""

from weakref import WeakKeyDictionary

from stache_verify.kernel.arrays import Array
from stache_verify.policies.formats.sb3.weights import ACTIVATIONS, Sb3Layer, Tower
from stache_verify.runtime.errors import needing

with needing("An SB3 policy's exact answer, as at a near tie or for a control,", "torch"):
    import torch
    from torch.nn import functional

STATELESS = {name: getattr(torch.nn, name)().eval() for name in (*ACTIVATIONS, "Flatten") if name != "PReLU"}

# Copies in torch's own memory, whose alignment can decide the order of a sum. Kept apart, so that a policy can be sent
# to a worker that has not imported torch.
_TENSORS: WeakKeyDictionary[Sb3Layer, list] = WeakKeyDictionary()


def run_tower(tower: Tower, parts: list[Array], scaled: list[bool]) -> torch.Tensor:
    """`parts` are the observation's arrays. Those that are `scaled` are images, which SB3 divides by 255."""
    features = []
    for steps, part, divide in zip(tower.extractors, parts, scaled, strict=True):
        shareable = part.flags.writeable and min(part.strides) >= 0
        tensor = torch.from_numpy(part if shareable else part.copy()).float()
        features.append(_run(steps, tensor / 255.0 if divide else tensor))
    return _run(tower.head, features[0] if len(features) == 1 else torch.cat(features, dim=1))


def _run(steps: tuple[Sb3Layer, ...], x: torch.Tensor) -> torch.Tensor:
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


def tensors_of(step: Sb3Layer) -> list:
    """The layer's weight and bias. Each is None if it has none."""
    if step not in _TENSORS:
        _TENSORS[step] = [None if array is None else torch.tensor(array) for array in (step.weight, step.bias)]
    return _TENSORS[step]
