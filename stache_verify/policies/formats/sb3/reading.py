"""Reading the steps of a rebuilt SB3 policy as a graph."""

from collections.abc import Collection

import numpy as np

from stache_verify.network.readers.branches import concatenate
from stache_verify.network.readers.source import ObservationPart
from stache_verify.network.readers.tensor import Tensor, observed
from stache_verify.network.readers.torch_layers import read_layers
from stache_verify.network.readers.torch_operators import OPERATORS
from stache_verify.policies.formats.gym_spaces import Declared
from stache_verify.policies.formats.sb3.weights import STATELESS, Sb3Layer, Tower


def read_tower(tower: Tower, space: Declared, scales_images: bool, channels_last: Collection[str | None]) -> Tensor:
    """Read a tower into a graph. `channels_last` has the keys of channels-last images (None if there is no Dict)."""
    declared: list[tuple[str | None, Declared]] = [*space.parts] or [(None, space)]
    inputs = observed([ObservationPart(key, part.shape, transposed=key in channels_last) for key, part in declared])
    features = [
        _read_steps(steps, _preprocessed(tensor, part, scales_images))
        for steps, tensor, (_, part) in zip(tower.extractors, inputs, declared, strict=True)
    ]
    return _read_steps(tower.head, concatenate(features, 1))


def _preprocessed(tensor: Tensor, part: Declared, scales_images: bool) -> Tensor:
    """SB3's `preprocess_obs`."""
    if part.sizes:
        whole, indices = tensor.cast("int64"), tensor.entries.reshape(-1, 1)
        blocks = [whole.picked(index).make_one_hot(n, "float32") for index, n in zip(indices, part.sizes, strict=True)]
        return concatenate(blocks, 1)
    return tensor.divide(np.array(255.0)) if part.image and scales_images else tensor


def _read_steps(steps: tuple[Sb3Layer, ...], tensor: Tensor) -> Tensor:
    for step in steps:
        if step.name in STATELESS:
            tensor = read_layers(STATELESS[step.name], tensor)
        else:
            arguments = {"self": tensor, "weight": step.weight, "bias": step.bias, "stride": step.stride}
            tensor = OPERATORS[step.name.lower()](arguments)
    return tensor
