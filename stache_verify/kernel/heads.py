"""A policy may choose several actions at once, one for each of its heads. A plain action is one head."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from .arrays import Ints


def joint_code(parts: Ints, sizes: Sequence[int]) -> Ints:
    """One number for each row of (n, heads) actions: its row-major index among all combinations of actions."""
    return np.asarray(np.ravel_multi_index(tuple(parts.T), sizes), np.int64)


def head_actions(codes: Ints, sizes: Sequence[int]) -> Ints:
    """The (n, heads) actions that have these joint codes."""
    return np.stack(np.unravel_index(codes, sizes), axis=-1)


def head_columns(sizes: Sequence[int]) -> list[slice]:
    """Where each head's scores lie among the policy's outputs."""
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
