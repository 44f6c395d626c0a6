"""Which unrounded rows a policy can be asked about."""

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.kernel.arrays import Floats, Mask
from stache_verify.space import named_states


def askable(subject: Subject, values: Floats) -> Mask:
    """The rows that are valid, and that the encoding has an observation for as they are."""
    on_grid = named_states.snap_states(subject.space, values)[1]
    whole = on_grid[:, [not factor.fractional for factor in subject.space.factors]].all(axis=1)
    found = meaningful(subject, values, on_grid)
    for alike in (found & whole, found & ~whole):
        if alike.any() and not encodable(subject, values[alike.argmax()]):
            found &= ~alike
    return found


def meaningful(subject: Subject, values: Floats, on_grid: Mask) -> Mask:
    """Which rows may be shown to the policy: valid ones with known categories, even if a value is out of range."""
    space = subject.space
    categories = [factor.kind == "categorical" for factor in space.factors]
    snapped = np.where(on_grid, space.floats(named_states.snap_states(space, values)[0]), values)
    return on_grid[:, categories].all(axis=1) & space.valid.holds_between(snapped)


def encodable(subject: Subject, values: Floats) -> bool:
    return subject.oracle.encoder.encode_between(values[None]) is not None
