"""Gymnasium's Blackjack. The factors span its whole observation space, so a state's rank is its Q-table row."""

from functools import partial

import numpy as np

from stache_verify.domains import environment
from stache_verify.domains.arguments import Arguments
from stache_verify.domains.domain import Domain
from stache_verify.kernel.arrays import Array, States
from stache_verify.space.factor import Factor
from stache_verify.space.observation import Encoder, ObservationSpec


class _TupleEncoder(Encoder):
    """Gives observations as tuples, as the environment does. Users' policies may need them as dict keys."""

    name = "tuple"
    pinned = True
    spec = ObservationSpec("array", dtype="object")

    def encode(self, states: States) -> Array:
        return np.fromiter(map(tuple, states.tolist()), object, len(states))


def blackjack(arguments: Arguments) -> Domain:
    arguments.flag("natural", False)
    arguments.flag("sab", True)
    domain = Domain(
        [
            Factor.numerical("player_sum", 0, 31, real=False),
            Factor.numerical("dealer_card", 0, 10, real=False),
            Factor.categorical("usable_ace", [False, True]),
        ],
        [_TupleEncoder(), "vector", "one_hot", "index", "one_hot_index"],
        actions=["stick", "hit"],
        valid="(12 if usable_ace else 4) <= player_sum <= 21 and dealer_card >= 1",
        env=partial(environment.make, arguments.env_id, arguments.finish()),
        read_state=lambda env, observation: observation,
    )
    domain.views = {
        "tuple": lambda env, observation: observation,
        "index": lambda env, observation: np.ravel_multi_index(observation, (32, 11, 2)),
        "one_hot_index": lambda env, observation: (
            np.arange(32 * 11 * 2) == np.ravel_multi_index(observation, (32, 11, 2))
        ).astype(np.float32),
    }
    domain.no_dynamics = (
        "Gymnasium has no transition table for it. Keep to claims over valid states, or write a Python Domain with "
        "`dynamics=` and `initial=`"
    )
    return domain
