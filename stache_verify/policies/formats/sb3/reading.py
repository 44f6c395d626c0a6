"""Reading the steps of a rebuilt SB3 policy as a graph."""

import numpy as np

from stache_verify.kernel.network.graph import Unreadable
from stache_verify.network.readers import activations, windows
from stache_verify.network.readers.branches import concatenate
from stache_verify.network.readers.recurrent import Cell, through_layers
from stache_verify.network.readers.source import ObservationPart
from stache_verify.network.readers.tensor import Tensor, observed
from stache_verify.policies.formats.gym_spaces import Declared
from stache_verify.policies.formats.memory_ports import MemoryPorts
from stache_verify.policies.formats.sb3.weights import Sb3Layer, Tower


def read_tower(
    tower: Tower,
    space: Declared,
    scales_images: bool,
    channels_last: list[str | None],
    memory: MemoryPorts | None,
) -> list[Tensor]:
    """The tower's result, and then its LSTM's next states if it has `memory`.

    `channels_last` has the keys of the images that are observed with their channels last. An observation that is not a
    Dict has the key None.
    """
    parts = space.by_key
    inputs = observed([ObservationPart(key, parts[key].shape, transposed=key in channels_last) for key in parts])
    features = [
        _read_steps(steps, _preprocessed(tensor, part, scales_images))
        for steps, tensor, part in zip(tower.extractors, inputs, parts.values(), strict=True)
    ]
    latent, states = concatenate(features, 1), list[Tensor]()
    if memory is not None:
        cells = [Cell("lstm", new.weight, old.weight, new.bias, old.bias) for new, old in tower.lstm]
        sequence = latent.rearrange(lambda array: array[None])
        outputs, *states = through_layers(cells, sequence, memory.start(latent.source), batch_first=False)
        latent = outputs.rearrange(lambda array: array[0])
    return [_read_steps(tower.head, latent), *states]


def _preprocessed(tensor: Tensor, part: Declared, scales_images: bool) -> Tensor:
    """SB3's `preprocess_obs`."""
    if part.sizes:
        whole, indices = tensor.cast("int64"), tensor.entries.reshape(-1, 1)
        blocks = [whole.picked(index).make_one_hot(n, "float32") for index, n in zip(indices, part.sizes, strict=True)]
        return concatenate(blocks, 1)
    return tensor.divide(np.array(255.0)) if part.image and scales_images else tensor


def _read_steps(steps: tuple[Sb3Layer, ...], tensor: Tensor) -> Tensor:
    for step in steps:
        tensor = _read_step(step, tensor)
    return tensor


def _read_step(step: Sb3Layer, tensor: Tensor) -> Tensor:
    match step.name:
        case "Linear":
            return tensor.linear(step.weight, step.bias)
        case "Conv2d":
            window = windows.Window(step.weight.shape[2:], [step.stride] * 2, [1, 1], [0, 0], [0, 0])
            return windows.convolve(tensor, step.weight, step.bias, window, groups=1)
        case "Flatten":
            return tensor.rearrange(lambda array: array.reshape(len(array), -1))
        case "Identity":
            return tensor
        case "PReLU":
            return activations.prelu(tensor, step.weight)
        case "Softsign":
            return activations.softsign(tensor)
    operator = "leaky_relu" if step.name == "LeakyReLU" else step.name.lower()
    if operator not in activations.TORCH_ACTIVATIONS:
        raise Unreadable(f"it has the layer {step.name}")
    return activations.TORCH_ACTIVATIONS[operator]({"self": tensor})
