"""What each fault of each sensor costs in return, against the fault-free ("sound") episode of the same seed."""

from collections.abc import Sequence
from typing import Any

from stache_verify.kernel.sensors import Sensors
from stache_verify.results.simulation import FaultKind, Played, SensorFault
from stache_verify.runtime.pace import Pace
from stache_verify.tasks.common.player import Episode, Player
from stache_verify.tasks.simulate import statistics
from stache_verify.tasks.simulate.faulty_sensors import faults_of, faulty


class FaultTrials:
    def __init__(self, sensors: Sensors) -> None:
        self._sensors = sensors
        self._returns: dict[tuple[int, FaultKind], list[float]] = {  # by the sensor's column and its fault
            (column, fault): [] for column in sensors.columns for fault in faults_of(sensors, column)
        }

    def __len__(self) -> int:
        return len(self._returns)

    def play(self, player: Player, seed: int, pace: Pace) -> None:
        for (column, fault), returns in self._returns.items():
            returns.append(player.play(Episode(seed), faulty(self._sensors, column, fault, seed)).total)
            pace.advance()

    def faults(self, sound: Sequence[Played]) -> tuple[SensorFault, ...]:
        """The faults, costliest first. A fault without a finished episode is left out."""
        names, amounts = self._sensors.space.names, dict(self._sensors.tolerance)
        found = (
            SensorFault(names[column], fault, float(amounts[column]), **losses(returns, sound))
            for (column, fault), returns in self._returns.items()
            if returns
        )
        return tuple(sorted(found, key=lambda each: -each.drop))


def losses(returns: Sequence[float], sound: Sequence[Played]) -> dict[str, Any]:
    """The loss fields of a `SensorFault` or `JointBias`. `returns[i]` has the seed of the fault-free `sound[i]`."""
    drops = [(played.total or 0) - own for played, own in zip(sound, returns, strict=False)]
    return {
        "episodes": len(returns),
        "mean_return": statistics.mean(returns),
        "drop": statistics.mean(drops),
        "drop_interval": statistics.interval(drops),
        "seed": sound[drops.index(max(drops))].seed,
    }
