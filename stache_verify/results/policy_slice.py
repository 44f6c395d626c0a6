"""What a report draws of a policy where the domain has no map. Not certified."""

from dataclasses import dataclass

from stache_verify.space.arrays import Ints, States

NOT_VALID = -1  # in place of an action


@dataclass(frozen=True)
class PolicySlice:
    """Each policy's actions over one or two factors, with the other factors as in `seed`."""

    seed: States
    columns: tuple[int, ...]
    strides: tuple[int, ...]  # of so many values of each factor, one was asked about
    actions: Ints  # indexed by the policy, and then by each factor
