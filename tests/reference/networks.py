"""Small random networks of one hidden layer, with their exact outputs and their outputs in float32."""

from fractions import Fraction

import numpy as np
import torch

from stache_verify.kernel.network import operations
from stache_verify.kernel.network.graph import Network, Node
from stache_verify.kernel.network.wiring import Wiring
from tests.reference.exact import NAMES

ACTIVATIONS = {
    "relu": (operations.Relu(), lambda z: max(z, 0), torch.relu),
    "tanh": (operations.Tanh(), NAMES["tanh"], torch.tanh),
}
HIDDEN = 4

fractions = np.vectorize(Fraction, [object])


class SmallNetwork:
    """In its wiring, the input is `step` times the features."""

    def __init__(self, dice, inputs, outputs, step=1.0):
        operation, self._exactly, self._in_torch = ACTIVATIONS[dice.choice(list(ACTIVATIONS))]
        shapes = [(HIDDEN, inputs), HIDDEN, (outputs, HIDDEN), outputs]
        self._arrays = [dice.normal(size=shape).astype(np.float32).astype(float) for shape in shapes]
        first, last = operations.Affine(*self._arrays[:2]), operations.Affine(*self._arrays[2:])
        network = Network(Node(inputs).then(first).then(operation).then(last))
        self.wiring = Wiring(network, np.zeros(inputs), step * np.eye(inputs), np.arange(inputs), ())

    def runs(self, inputs):
        """From rows of fractions, the outputs as fractions: without rounding, and then as torch computes them."""
        a, b, c, d = map(fractions, self._arrays)
        yield np.vectorize(self._exactly, [object])(inputs @ a.T + b) @ c.T + d
        x, a, b, c, d = (torch.tensor(array.astype(np.float32)) for array in (inputs, *self._arrays))
        yield fractions((self._in_torch(x @ a.T + b) @ c.T + d).double().numpy())
