"""Given an environment, an audit ranks its sensors by what their errors cost, and not by how often they flip."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction

from stache_verify.claims.subject import Subject
from stache_verify.results.sensor_audit import SensorAudit
from stache_verify.results.status import Status
from stache_verify.tasks.simulate.misreadings import sensors_of
from stache_verify.tasks.simulate.task import run_episodes


def with_measured_costs(
    audit: SensorAudit, subject: Subject, tolerance: Mapping[int, Fraction], env: str | None, seeds: range
) -> SensorAudit:
    """Add each sensor's costliest fault. A stuck sensor exceeds any tolerance, so it does not count as one."""
    simulation = run_episodes(subject, env, seeds, sensors=sensors_of(subject.space, tolerance))
    worst = {fault.sensor: fault for fault in reversed(simulation.faults) if fault.fault != "stuck"}
    sensors = [
        replace(each, fault=found.fault, drop=found.drop) if (found := worst.get(each.sensor)) else each
        for each in audit.sensors
    ]
    if len(worst) == len(sensors):
        sensors.sort(key=lambda each: -worst[each.sensor].drop)
    unfinished = simulation.reason and f"the sensors' costs rest on fewer episodes: {simulation.reason}"
    return replace(
        audit,
        status=Status.UNKNOWN if unfinished and audit.status == "proved" else audit.status,
        sensors=tuple(sensors),
        faults=simulation.faults,
        reason=audit.reason or unfinished,
        assumptions=tuple(dict.fromkeys((*audit.assumptions, *simulation.assumptions))),
    )
