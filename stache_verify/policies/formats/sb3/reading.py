"""Reading the steps of a rebuilt SB3 policy as a graph."""

import numpy as np

from stache_verify.network.graph import Unreadable
from stache_verify.network.operations import Relu, Tanh
from stache_verify.network.readers.tensor import Tensor
from stache_verify.policies.formats.gym_spaces import Declared
from stache_verify.policies.formats.ports import channels_first
from stache_verify.policies.formats.sb3.weights import Tower


def read_tower(tower: Tower, space: Declared, scales_images: bool, channels_last: bool) -> Tensor:
    """With `channels_last`, for images in the environment's layout."""
    if space.kind == "Dict":
        raise Unreadable("its observation is a dict")
    if len(tower.extractors[0]) > 1:
        raise Unreadable("it has convolutions")
    tensor = Tensor((1, space.width), one_hot=space.sizes, order=channels_first(space.shape) if channels_last else None)
    if scales_images:
        tensor = tensor.divide(np.array(255.0))
    for step in tower.head:
        if step.name == "Linear":
            tensor = tensor.linear(step.weight.numpy(), None if step.bias is None else step.bias.numpy())
        elif step.name in ("ReLU", "Tanh"):
            tensor = tensor.activate(Relu() if step.name == "ReLU" else Tanh())
        elif step.name != "Identity":
            raise Unreadable(f"its activation is {step.name}, not ReLU or tanh")
    return tensor
