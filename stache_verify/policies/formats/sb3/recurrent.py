"""RecurrentPPO, rebuilt from its weights: an LSTM between the features and the actor's own layers."""

from dataclasses import replace

from stache_verify.kernel.arrays import Mask
from stache_verify.kernel.network.graph import Network, Unreadable
from stache_verify.network.readers.recurrent import Cell, through_layers
from stache_verify.network.readers.tensor import Tensor
from stache_verify.network.remembered import network_to
from stache_verify.policies.digest import digest
from stache_verify.policies.formats.gym_spaces import Declared
from stache_verify.policies.formats.memory_ports import MemoryPorts, Slot
from stache_verify.policies.formats.sb3.endings import Ending
from stache_verify.policies.formats.sb3.reading import read_steps, read_tower
from stache_verify.policies.formats.sb3.rebuilt import RebuiltPolicy
from stache_verify.policies.formats.sb3.weights import Tower, Weights
from stache_verify.policies.policy import Output
from stache_verify.space.observation import Observations


def lstm_memory(layers: int, width: int) -> MemoryPorts:
    names = ("its LSTM's hidden state", "cell state")
    return MemoryPorts.of_zeros([Slot(name, name, (layers, None, width), "float32") for name in names])


class RebuiltRecurrent(RebuiltPolicy):
    rebuilt = False  # the next memory always comes from torch, so our own float32 pass cannot stand in

    def __init__(
        self, algorithm: str, family: str, weights: Weights, actions: Declared, ending: Ending, normalize_images: bool
    ) -> None:
        self.lstm = weights.lstm()
        self.ports = lstm_memory(len(self.lstm), self.lstm[0][1].weight.shape[1])
        super().__init__(algorithm, family, weights, actions, ending, normalize_images)
        self.critic = None  # it has a memory of its own, which no action depends on
        self.first_memory, self.assumptions = self.ports.first, (self.ports.assumption,)
        self.sha256 = digest(self.sha256, [[step.signature() for step in layer] for layer in self.lstm])

    def evaluate_masked(self, observations: Observations, allowed: Mask | None) -> Output:
        from stache_verify.policies.formats.sb3.in_torch import run_lstm, run_steps

        features, memory = self._run(replace(self.actor, head=()), observations), self.memory_for(observations)
        latent, states = run_lstm(self.lstm, features, self.ports.split(memory))
        output = self.ending.output(run_steps(self.actor.head, latent), allowed)
        return replace(output, memory=self.ports.joined(states, len(memory)))

    def memory_networks(self) -> list[Network]:
        return list(map(network_to, self._through_lstm()[1:]))

    def _output_width(self, tower: Tower, shapes: list[tuple[int, ...]]) -> int:
        if tower is not self.actor:
            return 0
        width, hidden = replace(tower, head=()).width(shapes), self.lstm[0][1].weight.shape[1]
        for from_input, from_state in self.lstm:
            if {from_input.shape_after((width,)), from_state.shape_after((hidden,))} != {(4 * hidden,)}:
                raise ValueError("the LSTM does not have four gates")
            width = hidden
        return Tower(((),), tower.head).width([(hidden,)])

    def _read(self, *, channels_last: list[str | None]) -> None:
        self.channels_last = channels_last
        try:
            latent = self._through_lstm()[0].rearrange(lambda array: array[0])
            self.network = self.ending.network(read_steps(self.actor.head, latent))
        except Unreadable as reason:
            self.network, self.unreadable = None, str(reason)

    def _through_lstm(self) -> list[Tensor]:
        """The LSTM's output, and its next hidden and cell states."""
        features = read_tower(replace(self.actor, head=()), self.space, self.scales_images, self.channels_last)
        cells = [Cell("lstm", new.weight, old.weight, new.bias, old.bias) for new, old in self.lstm]
        sequence = features.rearrange(lambda array: array[None])
        return through_layers(cells, sequence, self.ports.start(features.source), batch_first=False)
