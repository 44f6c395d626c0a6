"""What a faulty sensor reads. Whatever is random follows from the episode's seed, so a seed replays an episode."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from stache_verify.claims.property import Property
from stache_verify.kernel.arrays import Floats
from stache_verify.kernel.sensors import reach_of
from stache_verify.results.simulation import FaultKind
from stache_verify.space.factor import Factor
from stache_verify.space.named_states import nearest_codes
from stache_verify.space.space import Space
from stache_verify.space.tolerances import require_a_step
from stache_verify.tasks.common.player import Misreading


@dataclass(frozen=True)
class NoisySensor:
    """A sensor's error. A real value may be off past the domain's edge; any other moves by grid steps, in range."""

    factor: Factor
    column: int
    tolerance: Fraction  # in its own units; labels count steps
    in_plant: bool = False  # a plant treats every factor as real

    @property
    def steps(self) -> int:
        return min(reach_of(self.factor, self.tolerance), self.factor.size)

    @property
    def faults(self) -> tuple[FaultKind, ...]:
        """The faults that apply. A categorical factor has no order, so it cannot read high or low."""
        return ("noisy", "stuck") if self.factor.kind == "categorical" else ("high", "low", "noisy", "stuck")

    def biased(self, value: float, sign: int) -> float:
        if self.factor.fractional or self.in_plant:
            return value + sign * float(self.tolerance)
        return stepped(self.factor, value, sign * self.steps)

    def noisy(self, value: float, random: np.random.Generator) -> float:
        if self.factor.fractional or self.in_plant:
            return value + random.uniform(-1, 1) * float(self.tolerance)
        if self.factor.kind == "categorical" and self.steps:
            return stepped(self.factor, value, int(random.integers(self.factor.size)))
        return stepped(self.factor, value, int(random.integers(-self.steps, self.steps + 1)))


def stepped(factor: Factor, value: float, steps: int) -> float:
    """Move the value by `steps` grid steps. A value between grid points keeps its offset from the grid."""
    code = nearest_codes(factor, np.array([value]))
    moved = (code + steps).clip(0, factor.size - 1) if factor.kind == "numerical" else (code + steps) % factor.size
    return float(factor.floats(moved)[0] + (value - factor.floats(code)[0]))


def sensors_of(space: Space, tolerance: Mapping[int, Fraction], in_plant: bool = False) -> list[NoisySensor]:
    sensors = [NoisySensor(space.factors[column], column, amount, in_plant) for column, amount in tolerance.items()]
    for sensor in () if in_plant else sensors:
        require_a_step(sensor.factor, sensor.tolerance)
    return sensors


def faulty(sensor: NoisySensor, fault: FaultKind, seed: int) -> Misreading:
    """One sensor with one fault, for one episode."""
    random = np.random.default_rng([seed, sensor.column])
    first: list[float] = []

    def misread(values: Floats) -> Floats:
        read, true = values.copy(), float(values[sensor.column])
        if not first:
            first.append(true)
        if fault == "stuck":
            read[sensor.column] = first[0]
        elif fault == "noisy":
            read[sensor.column] = sensor.noisy(true, random)
        else:
            read[sensor.column] = sensor.biased(true, 1 if fault == "high" else -1)
        return read

    return misread


@dataclass(frozen=True)
class Noisiness:
    """A property's `tolerance` or `noise`, drawn at random. Properties with the same one share their episodes."""

    sensors: tuple[NoisySensor, ...] = ()  # all are off at once, each uniformly
    distance: int = 0  # or else at most this many grid steps in all, shared at random among the `moving` columns
    moving: tuple[int, ...] = ()

    @staticmethod
    def of(prop: Property, space: Space, in_plant: bool) -> "Noisiness":
        if prop.noise:
            noise = prop.noise_in(space)
            return Noisiness((), noise.total, tuple(np.flatnonzero(noise.reach).tolist()))
        amounts = {column: amount for column, amount in sorted(prop.tolerance_in(space).items()) if amount}
        return Noisiness(tuple(sensors_of(space, amounts, in_plant)))

    def misreading(self, space: Space, seed: int) -> Misreading:
        random = np.random.default_rng([seed, len(space)])

        def misread(values: Floats) -> Floats:
            read = values.copy()
            for sensor in self.sensors:
                read[sensor.column] = sensor.noisy(values[sensor.column], random)
            if not self.distance:
                return read
            shares = np.full(len(self.moving), 1 / len(self.moving))
            dealt = random.multinomial(random.integers(self.distance + 1), shares)
            for column, steps in zip(self.moving, dealt.tolist(), strict=True):
                factor = space.factors[column]
                if steps and factor.kind == "categorical":  # any other label is one step away
                    steps = int(random.integers(1, factor.size))
                read[column] = stepped(factor, values[column], steps * int(random.choice((-1, 1))))
            return read if space.valid.holds_between(read[None])[0] else values

        return misread
