"""What each fault of each sensor costs in return, against the fault-free ("sound") episode of the same seed."""

from stache_verify.kernel.sensors import Sensors
from stache_verify.results.simulation import FaultKind, SensorFault
from stache_verify.runtime.pace import Pace
from stache_verify.tasks.common.player import Episode, Player
from stache_verify.tasks.simulate import statistics
from stache_verify.tasks.simulate.misreadings import faults_of, faulty


class FaultTrials:
    def __init__(self, sensors: Sensors) -> None:
        self._sensors = sensors
        # For each sensor's column and fault: (the faulty return, the sound return, the seed) of each episode.
        self._pairs: dict[tuple[int, FaultKind], list[tuple[float, float, int]]] = {
            (column, fault): [] for column in sensors.columns for fault in faults_of(sensors, column)
        }

    def __len__(self) -> int:
        return len(self._pairs)

    def play(self, player: Player, sound: Episode, pace: Pace) -> None:
        for (column, fault), pairs in self._pairs.items():
            played = player.play(Episode(sound.seed), faulty(self._sensors, column, fault, sound.seed))
            pairs.append((played.total, sound.total, sound.seed))
            pace.advance()

    def faults(self) -> tuple[SensorFault, ...]:
        """The faults, costliest first. A fault without a finished episode is left out."""
        found = []
        for (column, fault), pairs in self._pairs.items():
            if not pairs:
                continue
            returns, drops = [own for own, _, _ in pairs], [sound - own for own, sound, _ in pairs]
            found.append(
                SensorFault(
                    sensor=self._sensors.space.names[column],
                    fault=fault,
                    tolerance=float(dict(self._sensors.tolerance)[column]),
                    episodes=len(pairs),
                    mean_return=statistics.mean(returns) or 0.0,
                    drop=statistics.mean(drops) or 0.0,
                    drop_interval=statistics.interval(drops),
                    seed=pairs[drops.index(max(drops))][2],
                )
            )
        return tuple(sorted(found, key=lambda each: -each.drop))
