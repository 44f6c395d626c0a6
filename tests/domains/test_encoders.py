import logging
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stache_verify.domains.domain import Domain
from stache_verify.domains.encoder_choice import choose_encoder, encoder_named
from stache_verify.domains.encoders.standard import STANDARD, IndexEncoder, standard_encoder
from stache_verify.domains.encoders.vector import VectorEncoder
from stache_verify.domains.load import load_domain
from stache_verify.runtime.errors import InputError
from stache_verify.space.factor import Factor, listed_factor
from stache_verify.space.space import Space


@st.composite
def spaces(draw):
    def factor(name):
        size, low = draw(st.integers(1, 4)), draw(st.sampled_from([0, 1, -2, Fraction(-3, 10)]))
        step = draw(st.sampled_from([1, 3, Fraction(1, 10)]))
        return draw(
            st.sampled_from(
                [
                    Factor.numerical(name, low, low + (size - 1) * step, step),
                    Factor.categorical(name, "abcd"[:size].replace("", " ").split()),
                    listed_factor(name, "cyclic", [7, -1, 0.5, 2][:size]),
                ]
            )
        )

    return Space(factor(name) for name in "xyz"[: draw(st.integers(1, 3))])


def every_state(space):
    return np.array(list(np.ndindex(*space.sizes)))


def by_definition(space, name, rank, codes):
    if name == "vector":
        return [np.float32(float(f.number(code))) for f, code in zip(space.factors, codes, strict=True)]
    if name == "one_hot":
        return [i == code for f, code in zip(space.factors, codes, strict=True) for i in range(f.size)]
    return rank if name == "index" else [i == rank for i in range(space.size)]


@given(spaces(), st.sampled_from(STANDARD))
def test_a_standard_encoder_meets_its_definition_and_its_claims(space, name):
    encoder, states = standard_encoder(space, name), every_state(space)
    observations = encoder.encode(states)
    assert np.array_equal(observations, [by_definition(space, name, *pair) for pair in enumerate(states)])
    assert (observations.shape[1:], observations.dtype.name) == (encoder.spec.shape, encoder.spec.dtype)
    assert len(encoder.encode(states[:0])) == 0

    flat = observations.reshape(len(states), -1)
    grids = flat.T.reshape(-1, *space.sizes)
    depends_on = [{axis for axis in range(len(space)) if np.ptp(grid, axis).any()} for grid in grids]
    assert encoder.separable == all(len(axes) <= 1 for axes in depends_on)
    if encoder.spec.whole is not None:
        low, high = np.array(encoder.spec.whole).T
        assert ((flat == np.rint(flat)) & (low <= flat) & (flat <= high)).all()
    between = encoder.encode_between(space.floats(states))
    assert np.array_equal(between, observations) if name == "vector" else between is None


def test_items_reorder_repeat_and_add_constants():
    space = Space([Factor.numerical("y", 0, 1000, 0.001), Factor.categorical("leg", ["up", "down"])])
    encoder = VectorEncoder(space, ["leg", 0.1, "y", "leg"])
    assert encoder.columns == (1, None, 0, 1)
    assert encoder.spec.whole is None
    assert np.array_equal(encoder.encode(np.array([[999_999, 1]])), np.float32([[1, 0.1, 999.999, 1]]))
    assert np.array_equal(encoder.encode_between(np.array([[0.0005, 0]])), np.float32([[0, 0.1, 0.0005, 0]]))


@pytest.mark.parametrize("name", ["index", "one_hot_index", "one_hot"])
def test_an_encoding_too_wide_for_the_space_is_refused(name):
    with pytest.raises(InputError, match="limit|too many"):
        standard_encoder(Space(Factor.numerical(name, 0, 999_999) for name in "abcd"), name)


def test_the_encoding_that_fits_is_chosen_and_announced(caplog):
    with caplog.at_level(logging.INFO, "stache_verify"):
        chosen = choose_encoder(load_domain("Taxi-v4"), lambda spec: spec.shape == (500,), "500 numbers")
    assert chosen.name == "one_hot_index"
    assert "one_hot_index" in caplog.text


def test_a_callable_gets_the_environments_own_observation():
    assert choose_encoder(load_domain("Taxi-v4"), lambda spec: True, None).name == "index"
    assert choose_encoder(load_domain("Taxi-v4", encoding="One-Hot"), lambda spec: True, None).name == "one_hot"


def test_when_several_encodings_fit_the_user_must_say():
    def takes_image(spec):
        return spec.shape == (7, 7, 3)

    with pytest.raises(InputError, match="image.*full.*--encoding"):
        choose_encoder(load_domain("MiniGrid-LavaGapS7-v0"), takes_image, "an image")
    assert choose_encoder(load_domain("MiniGrid-LavaGapS7-v0", encoding="full"), takes_image, "an image").name == "full"


def test_a_declared_encoding_is_never_swapped_for_one_that_fits():
    domain = Domain([Factor.numerical("x", 0, 4), Factor.numerical("y", 0, 2)])
    with pytest.raises(InputError, match="--encoding one_hot_index"):
        choose_encoder(domain, lambda spec: spec.shape == (15,), "15 numbers")
    with pytest.raises(InputError, match="Did you mean 'one_hot'"):
        encoder_named(domain, "onehot")
    assert IndexEncoder(domain.space).encode(np.array([[4, 1]])).tolist() == [13]


FACTORS = [Factor.numerical("x", 0, 1, 0.5), Factor.categorical("mode", ["off", "on"])]


def one_state(state):
    return {"level": [state["x"] * 2, state["mode"] == "on"], "mode": int(state["mode"] == 1)}


def whole_batch(states):
    level = np.stack([states["x"] * 2, states["mode"] == "on"], axis=1).astype(np.float32)
    return {"level": level, "mode": (states["mode"] == 1).astype(int)}


whole_batch.batched = True


@pytest.mark.parametrize("function", [one_state, whole_batch])
def test_a_function_encodes_states_and_readings_between_them(function):
    domain = Domain(FACTORS, function)
    encoder = domain.encoders["function"]
    assert str(encoder.spec) == "a dict of level (a float32 array of shape (2,)), mode (an index below 2)"
    observations = encoder.encode(np.array([[1, 0], [2, 1]]))
    assert (observations["level"].tolist(), observations["mode"].tolist()) == ([[1, 0], [2, 1]], [0, 1])
    assert encoder.encode_between(np.array([[0.25, 1]]))["level"].tolist() == [[0.5, 1]]
    assert encoder.encode_between(np.array([[0.25, 0.5]])) is None
    assert not encoder.separable and encoder.columns is None


def test_labels_that_spell_numbers_keep_their_meaning():
    domain = Domain([Factor.categorical("gear", ["3", "1"])], lambda state: [int(state["gear"])])
    assert domain.encoders["function"].encode(np.array([[0], [1]])).tolist() == [[3], [1]]


def test_a_function_may_reuse_its_buffer_and_sees_only_valid_states():
    buffer = np.zeros(1)

    def encode(state):
        buffer[0] = 1 / state["x"]
        return buffer

    encoder = Domain(FACTORS, encode, valid="x > 0").encoders["function"]
    assert encoder.encode(np.array([[1, 0], [2, 0]])).tolist() == [[2], [1]]


@pytest.mark.parametrize(
    ("function", "says"),
    [
        (lambda state: [1 / (state["x"] - 1)], "x=1,mode=off.*ZeroDivisionError"),
        (lambda state: [0] * (1 + (state["x"] > 0)), "different shapes"),
        (lambda state: np.array([state["x"] or 0]), "different shapes or types"),
        (lambda state: [np.nan if state["x"] else 0], "finite"),
        (lambda state: None, "None"),
        (lambda state: ["high"], "high"),
    ],
)
def test_a_faulty_function_is_bad_input(function, says):
    domain = Domain(FACTORS, function)
    with pytest.raises(InputError, match=says):
        domain.encoders["function"].encode(every_state(domain.space))
