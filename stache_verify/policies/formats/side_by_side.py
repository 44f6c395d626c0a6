"""Several networks as one controller, for a VNN-LIB query that relates them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate, groupby
from typing import Any

import numpy as np

from stache_verify.kernel.network.graph import Network, Unreadable
from stache_verify.kernel.network.twins import beside
from stache_verify.network.evaluation import flat_entries
from stache_verify.policies.digest import digest
from stache_verify.policies.policy import Output, Policy
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.actions import Actions, Controls
from stache_verify.space.observation import Observations, ObservationSpec
from stache_verify.space.space import Space


def input_names(policy: Policy) -> Sequence[str]:
    """The names of a network's inputs, in the order of its file. Only an ONNX model can have several."""
    return getattr(policy, "input_names", [""])


class SideBySide(Policy):
    """The observation is a dict, with a part for each input of each network in turn. The controls are all the outputs.

    A network is given as a list of policies, one for each tensor that it returns. These policies are the `members`.
    The domain names the controls after their tensors: T_0, T_1 ... for a tensor T.
    """

    kind = "networks side by side"

    def __init__(self, networks: Sequence[Sequence[Policy]]) -> None:
        firsts = [*accumulate((len(input_names(own[0])) for own in networks), initial=0)]
        self.members = [policy for own in networks for policy in own]
        # For each member, the position of its first input among the observation's parts.
        self._firsts = [first for first, own in zip(firsts, networks, strict=False) for _ in own]
        self._parts = firsts[-1]
        self.sha256 = digest(self.kind, self._firsts, *(member.sha256 for member in self.members))
        self.takes = f"a dict of {self._parts} arrays"

    def accepts(self, spec: ObservationSpec) -> bool:
        return len(spec.parts) == self._parts

    def bind(self, space: Space, action: Actions, spec: ObservationSpec) -> Policy:
        names = action.names if isinstance(action, Controls) else ()
        tensors = [Controls(tuple(own)) for _, own in groupby(names, lambda name: name.rpartition("_")[0])]
        if len(tensors) != len(self.members):
            raise PolicyError(f"The networks return {len(self.members)} tensors, not {len(tensors)}. Give the --spec.")
        bound = self.variant(members=[])
        for member, own, controls in zip(self.members, self._shares(dict(spec.parts)), tensors, strict=True):
            own = ObservationSpec("dict", parts=tuple(own.items())) if isinstance(own, dict) else own
            bound.members.append(member.bind(space, controls, own))
        if any(member.first_memory is not None for member in bound.members):
            raise PolicyError(
                "VNN-LIB declares every input, so a network has no memory. "
                "Leave --memory out, and give the network as an .onnx file that takes its state as an input."
            )
        bound.control_count = len(names)
        bound.pinned, bound.rowwise = all(m.pinned for m in bound.members), all(m.rowwise for m in bound.members)
        bound.assumptions = tuple(dict.fromkeys(text for member in bound.members for text in member.assumptions))
        try:
            bound.network = bound._joined(spec)
        except Unreadable as reason:
            bound.unreadable = str(reason)
        return bound

    def evaluate(self, observations: Observations) -> Output:
        pairs = zip(self.members, self._shares(observations), strict=True)
        return Output.of_controls(np.hstack([np.asarray(member.evaluate(own).controls) for member, own in pairs]))

    def _shares(self, parts: Any) -> list[Any]:
        """Each member's share of a dict's parts: one of them, or else a dict by the names of its inputs."""
        listed, members = list(parts.values()), zip(self.members, self._firsts, strict=True)
        named = (dict(zip(input_names(member), listed[first:], strict=False)) for member, first in members)
        return [own if len(own) > 1 else own.popitem()[1] for own in named]

    def _joined(self, spec: ObservationSpec) -> Network:
        networks, order, whole = [], list[int](), list[int]()
        for member, entries in zip(self.members, self._shares(spec.fold(np.arange(spec.numbers)[None])), strict=True):
            if (network := member.network) is None or network.one_hot:
                raise Unreadable(member.unreadable if network is None else "it makes an input one-hot")
            whole += [len(order) + entry for entry in network.whole]
            networks.append(network)
            order += flat_entries(network, entries)[0].tolist()
        return replace(
            reduce(beside, networks),
            order=np.array(order),
            parts=tuple((key, part.numbers) for key, part in spec.parts),
            whole=tuple(whole),
            arithmetic=tuple(dict.fromkeys(text for network in networks for text in network.arithmetic)),
        )
