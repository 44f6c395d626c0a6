"""A policy's actions over one or two factors, which a report draws if the domain is no grid world. Not certified."""

from dataclasses import dataclass

from stache_verify.kernel.arrays import Floats, Ints, Mask, States

NOT_VALID = -1  # stands in place of the action in a state that is not valid


@dataclass(frozen=True)
class PolicySlice:
    """Each policy's action, or one of its heads or controls, over one or two factors. The others are as in `seed`."""

    seed: States
    columns: tuple[int, ...]
    strides: tuple[int, ...]  # for each of `columns`: n, if only every nth value of that factor is sampled
    actions: Ints  # indexed by the policy, and then by each factor; for a control, 0 in every valid state
    part: int = 0  # which head or control
    values: Floats | None = None  # of the control, indexed like `actions`
    tolerance: float = 0  # by how much the control may differ before that counts as a change
    visits: Floats | None = None  # how often a log or rollouts visited each square, whatever the other factors were

    def differs(self, one: int, other: int) -> Mask:
        """Where the answers of the policies numbered `one` and `other` differ."""
        answers = self.actions if self.values is None else self.values
        return abs(answers[one] - answers[other]) > self.tolerance
