"""What faulty sensors read. Whatever is random follows from the episode's seed, so a seed replays an episode."""

from collections.abc import Mapping
from fractions import Fraction

import numpy as np

from stache_verify.claims.property import Property
from stache_verify.kernel.arrays import Floats
from stache_verify.kernel.reading import Rejected
from stache_verify.kernel.sensors import Sensors
from stache_verify.results.simulation import FaultKind
from stache_verify.runtime.errors import InputError
from stache_verify.space.named_states import nearest_codes
from stache_verify.space.space import Space
from stache_verify.space.tolerances import require_a_step
from stache_verify.tasks.common.player import Misreading


def sensors_of(space: Space, tolerance: Mapping[int, Fraction], in_plant: bool = False) -> Sensors:
    """The errors of the sensors in an episode. A plant treats every factor as real."""
    for column, amount in () if in_plant else tolerance.items():
        require_a_step(space.factors[column], amount)
    try:
        return Sensors.tolerating(space.unrounded(every=in_plant), tolerance)
    except Rejected as fault:
        raise InputError(f"{fault}. Leave it out of the tolerance, or use a property's `noise` for it.") from None


def sensors_in(prop: Property, space: Space, in_plant: bool) -> Sensors | None:
    """The errors that a property allows by its `noise` or its `tolerance`, if any."""
    amounts = {column: amount for column, amount in sorted(prop.tolerance_in(space).items()) if amount}
    return prop.noise_in(space) if prop.noise else sensors_of(space, amounts, in_plant) if amounts else None


def faults_of(sensors: Sensors, column: int) -> tuple[FaultKind, ...]:
    """The faults that apply to a sensor. A categorical factor has no order, so it cannot read high or low."""
    return ("noisy", "stuck") if sensors.space.categorical[column] else ("high", "low", "noisy", "stuck")


def faulty(sensors: Sensors, column: int, fault: FaultKind, seed: int) -> Misreading:
    """One sensor with one fault, for one episode."""
    random = np.random.default_rng([seed, column])
    first: list[float] = []

    def misread(values: Floats) -> Floats:
        read = values.copy()
        first[:] = first or [values[column]]
        if fault == "stuck":
            read[column] = first[0]
        else:
            share = random.uniform(-1, 1) if fault == "noisy" else 1 if fault == "high" else -1
            read[column] = _off_by(sensors, values, column, share)
        return read

    return misread


def biased(sensors: Sensors, space: Space, signs: Floats) -> Misreading:
    """Each sensor reads high (sign 1) or low (-1) by its whole tolerance, unless the misread state is invalid."""

    def misread(values: Floats) -> Floats:
        low, high = sensors.moves(values[None]) if sensors.whole.any() else (-1.0, 1.0)
        read = sensors.misread(values[None], np.where(signs > 0, high, -low) * signs[None])
        return read[0] if space.valid.trivial or space.valid.holds_between(read)[0] else values

    return misread


def at_random(sensors: Sensors, space: Space, seed: int) -> Misreading:
    """New random errors at each step: within every sensor's tolerance, or a total of `noise` grid steps dealt out."""
    random, moving = np.random.default_rng([seed, len(space)]), np.flatnonzero(sensors.reach).tolist()

    def misread(values: Floats) -> Floats:
        read = values.copy()
        if sensors.tolerance or not moving:
            read[sensors.columns] = [_off_by(sensors, values, i, random.uniform(-1, 1)) for i in sensors.columns]
            return read
        dealt = random.multinomial(random.integers(sensors.total + 1), np.full(len(moving), 1 / len(moving)))
        for column, steps in zip(moving, dealt.tolist(), strict=True):
            if steps and space.categorical[column]:  # any other label is one step away
                steps = int(random.integers(1, space.sizes[column]))
            read[column] = _stepped(sensors, values, column, steps * int(random.choice((-1, 1))))
        return read if space.valid.holds_between(read[None])[0] else values

    return misread


def _off_by(sensors: Sensors, values: Floats, column: int, share: float) -> float:
    """A reading that is off by `share` (-1 to 1) of its tolerance. On a grid, a uniform share gives uniform steps."""
    if sensors.space.reals[column]:
        return float(sensors.misread(values[None], np.full((1, len(sensors.columns)), share))[0, column])
    reach, labels = sensors.reach[column], sensors.space.sizes[column]
    if sensors.space.categorical[column]:
        return _stepped(sensors, values, column, int((share + 1) / 2 * labels))
    return _stepped(sensors, values, column, min(max(round(share * (reach + 0.5)), -reach), reach))


def _stepped(sensors: Sensors, values: Floats, column: int, steps: int) -> float:
    """A value moved by so many steps of its grid. A value between grid points keeps its offset from the grid."""
    factor, value = sensors.space.factors[column], values[[column]]
    code = nearest_codes(factor, value)
    moved = (code + steps).clip(0, factor.size - 1) if factor.kind == "numerical" else (code + steps) % factor.size
    return float((factor.floats(moved) + (value - factor.floats(code)))[0])
