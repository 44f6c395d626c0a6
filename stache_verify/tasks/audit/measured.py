"""Given an environment, an audit ranks sensors by the return that their errors lose, not by actions changed."""

from dataclasses import replace

from stache_verify.claims.subject import Subject
from stache_verify.kernel.arrays import Floats
from stache_verify.kernel.sensors import Sensors
from stache_verify.results.sensor_audit import SensorAudit
from stache_verify.results.status import Status


def with_measured_costs(
    audit: SensorAudit, subject: Subject, errors: Sensors, trends: Floats, env: str | None, seeds: range
) -> SensorAudit:
    """Add each sensor's costliest fault, and the costliest joint bias.

    A stuck sensor's error can exceed any tolerance, so being stuck never counts as its costliest fault.
    """
    # These import SciPy, which is slow, and which an audit without an environment does not need.
    from stache_verify.tasks.simulate.joint_bias import costliest_bias
    from stache_verify.tasks.simulate.task import run_episodes

    simulation = run_episodes(subject, env, seeds, sensors=errors)
    bias, stopped = None, None
    if simulation.reason is None and len(errors.columns) > 1:
        bias, stopped = costliest_bias(subject, env, errors, simulation, trends)
    worst = {fault.sensor: fault for fault in reversed(simulation.faults) if fault.fault != "stuck"}
    sensors = [
        replace(each, fault=found.fault, drop=found.drop) if (found := worst.get(each.sensor)) else each
        for each in audit.sensors
    ]
    if len(worst) == len(sensors):
        sensors.sort(key=lambda each: -worst[each.sensor].drop)
    unfinished = simulation.reason and f"the sensors' costs rest on fewer episodes: {simulation.reason}"
    unfinished = unfinished or (stopped and f"the search for a joint bias was cut short: {stopped}")
    return replace(
        audit,
        status=Status.UNKNOWN if unfinished and audit.status == "proved" else audit.status,
        sensors=tuple(sensors),
        faults=simulation.faults,
        joint_bias=bias,
        reason=audit.reason or unfinished,
        assumptions=tuple(dict.fromkeys((*audit.assumptions, *simulation.assumptions))),
    )
