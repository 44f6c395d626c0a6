"""A convolution against the same step as a matrix, which is built here term by term."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify.kernel.network.operations import Affine, Convolution
from tests.network.support import assert_encloses, in_onnx, written


@settings(max_examples=60)
@given(st.tuples(*[st.integers(1, 3)] * 4), st.integers(0, 2**16))
def test_a_convolution_is_the_matrix_of_its_terms(sizes, seed):
    (groups, filters, terms, positions), inputs, random = sizes, 5, np.random.default_rng(seed)
    orders = random.random((groups, inputs + 1, positions)).argsort(axis=1)  # the last place is padding
    weight = random.integers(-2, 3, (groups, filters, terms)) * 0.25
    step = Convolution(
        weight, random.normal(size=groups * filters * positions), places=orders[:, :terms], inputs=inputs
    )
    matrix = np.zeros((groups, filters, positions, inputs + 1))
    for g, f, t, p in np.ndindex(sizes):
        matrix[g, f, p, orders[g, t, p]] = weight[g, f, t]
    dense = Affine(matrix[..., :inputs].reshape(-1, inputs), step.bias)
    values, weights = random.normal(size=(2, 9, inputs)), random.normal(size=(2, 9, len(step.bias)))
    for use in (
        lambda own: own.forward(values),
        lambda own: own.forward(values[:, :0]),
        lambda own: own.forward_sizes(values),
        lambda own: own.backward(weights),
        lambda own: own.evaluate(values[0, :, :2], values[0, :, 2:]),
        lambda own: own.error(np.abs(values[0]), np.abs(weights[0]), 1),
        lambda own: own.fan_in,
    ):
        np.testing.assert_allclose(use(step), use(dense), rtol=1e-10, atol=1e-14)
    assert step.evaluate(values[0].astype(np.float32)).dtype == np.float32
    assert (step.column_sizes >= dense.column_sizes).all()
    assert np.array_equal(step.cheapest().weight, dense.weight)


def test_a_layer_that_is_nearly_all_zeros_is_kept_without_them():
    random, weight = np.random.default_rng(0), np.zeros((200, 40))
    weight[random.integers(200, size=(3, 39)), np.arange(39)] = random.normal(size=(3, 39))
    network, run = in_onnx(written("p = MatMul(x, w) y = Add(p, b)", width=200, w=weight, b=random.normal(size=40)))
    assert [layer.weight.size for layer in network.layers] == [3 * 40]
    assert_encloses(network, run)
