"""What each fault of each sensor costs in return, against the fault-free ("sound") episode of the same seed."""

from collections.abc import Sequence

from stache_verify.results.simulation import FaultKind, SensorFault
from stache_verify.tasks.common.player import Episode, Player
from stache_verify.tasks.simulate import statistics
from stache_verify.tasks.simulate.misreadings import NoisySensor, faulty


class FaultTrials:
    def __init__(self, sensors: Sequence[NoisySensor]) -> None:
        # For each sensor and fault: (the faulty return, the sound return, the seed) of each episode.
        self._pairs: dict[tuple[NoisySensor, FaultKind], list[tuple[float, float, int]]] = {
            (sensor, fault): [] for sensor in sensors for fault in sensor.faults
        }

    def play(self, player: Player, sound: Episode) -> None:
        for (sensor, fault), pairs in self._pairs.items():
            played = player.play(Episode(sound.seed), faulty(sensor, fault, sound.seed))
            pairs.append((played.total, sound.total, sound.seed))

    def faults(self) -> tuple[SensorFault, ...]:
        """The faults, costliest first. A fault without a finished episode is left out."""
        found = []
        for (sensor, fault), pairs in self._pairs.items():
            if not pairs:
                continue
            returns, drops = [own for own, _, _ in pairs], [sound - own for own, sound, _ in pairs]
            found.append(
                SensorFault(
                    sensor=sensor.factor.name,
                    fault=fault,
                    tolerance=float(sensor.tolerance),
                    episodes=len(pairs),
                    mean_return=statistics.mean(returns) or 0.0,
                    drop=statistics.mean(drops) or 0.0,
                    drop_interval=statistics.interval(drops),
                    seed=pairs[drops.index(max(drops))][2],
                )
            )
        return tuple(sorted(found, key=lambda each: -each.drop))
