"""`simulate`: run the plant or the real environment, count failing episodes, and price each sensor fault."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Unpack

import numpy as np

from stache_verify.claims.property import Property, load_properties
from stache_verify.claims.subject import Subject
from stache_verify.domains.builtins.registry import is_builtin
from stache_verify.domains.plant.plant import Plant
from stache_verify.kernel.sensors import Sensors
from stache_verify.results.simulation import Played, Simulation, SimulationContext
from stache_verify.results.status import Status
from stache_verify.runtime import limits
from stache_verify.runtime.budget import STOPS
from stache_verify.runtime.errors import InputError
from stache_verify.runtime.pace import Pace
from stache_verify.space.tolerances import TypedTolerance, chosen_tolerance, read_tolerance
from stache_verify.tasks.common.calls import recorded
from stache_verify.tasks.common.inputs import Inputs, prepare
from stache_verify.tasks.common.player import Episode, Misreading, Player, playing
from stache_verify.tasks.common.scopes import EPISODES, check_rollout_options
from stache_verify.tasks.simulate import statistics
from stache_verify.tasks.simulate.faults import FaultTrials
from stache_verify.tasks.simulate.faulty_sensors import at_random, sensors_of
from stache_verify.tasks.simulate.plant_player import playing_plant
from stache_verify.tasks.simulate.watch import Watch

_RANDOM_NOISE = "A property's `noise` or `tolerance` is drawn at random at each step. The worst case may be far worse."


@recorded
def simulate(
    policy: Any,
    domain: Any,
    *,
    env: str | None = None,
    episodes: int = EPISODES,
    seed: int = 0,
    spec: Any = None,
    tolerance: TypedTolerance | None = None,
    **inputs: Unpack[Inputs],
) -> Simulation:
    """Run `episodes` of the domain's environment, or of the Gymnasium id `env`, reset with the seeds from `seed`.

    A domain with a plant runs that plant, from its starts and under its disturbances; an environment then only gives
    the rewards.

    The result is tested, not proved. It counts the episodes that break each property of `spec`. Each sensor of
    `tolerance`, alone and on the same seeds, reads high, reads low, is noisy and is stuck. Without a `spec`,
    that defaults to the tolerances in the domain.
    """
    check_rollout_options(episodes, seed)
    props = [] if spec is None else load_properties(spec)
    # A built-in domain takes `env_args` itself. Any other domain takes none, so they go straight to the environment.
    arguments = None if isinstance(domain, str) and is_builtin(domain) else inputs.pop("env_args", None)
    subject = prepare([policy], domain, inputs, on_grid=False, compare=False)
    props = [prop.spelled_out(subject.space) for prop in props]
    plant = subject.domain.plant
    rewarded = env is not None or plant is None or plant.env is not None
    tolerance = chosen_tolerance(subject.space, tolerance, by_default=rewarded and not props)
    amounts = {} if tolerance is None else read_tolerance(subject.space, tolerance)
    if not rewarded and (amounts or not props):
        raise InputError(
            "A plant gives no rewards, so there is no return to measure. Give --spec without --tolerance to test "
            "properties on its runs, or name its environment with `env` in [plant] or with --env."
        )
    sensors = sensors_of(subject.space, amounts, plant is not None)
    return run_episodes(subject, env, range(seed, seed + episodes), props, sensors, arguments, plant)


def run_episodes(
    subject: Subject,
    env: str | None,
    seeds: range,
    props: Sequence[Property] = (),
    sensors: Sensors | None = None,
    arguments: Mapping[str, Any] | None = None,
    plant: Plant | None = None,
) -> Simulation:
    """`simulate`, for tasks that have a subject already. The episodes are runs of `plant`, if one is given.

    Each seed gets all its episodes before the next starts, so an early stop cuts every property and fault short alike.
    """
    watches, trials = [Watch(subject, prop) for prop in props], FaultTrials(sensors or Sensors.within(subject.space, 0))
    groups: dict[object, tuple[Sensors, list[Watch]]] = {}  # properties with the same errors share their episodes
    for watch in watches:
        if (errors := watch.sensors) is not None:
            groups.setdefault((errors.reach, errors.total, errors.tolerance), (errors, []))[1].append(watch)
    truthful, played, cut, reason, player = [watch for watch in watches if watch.sensors is None], [], 0, None, None
    subject.budget.stage("simulating")
    try:
        with (
            _playing(subject, plant, env, arguments or {}) as player,
            subject.budget.following(Pace(len(seeds) * (1 + len(trials)), "episodes")) as pace,
        ):
            for seed in seeds:
                episode = _watched(player, seed, None, truthful)
                played.append(Played(seed, None if player.env is None else episode.total, len(episode.outputs)))
                cut += not episode.ended
                for errors, group in groups.values():
                    _watched(player, seed, at_random(errors, subject.space, seed), group)
                pace.advance()
                trials.play(player, seed, pace)
    except STOPS as stop:
        reason = subject.budget.stopped_by(stop)
    assumptions = [*(player.assumptions(seeds.start, len(played), cut) if player else ()), *subject.assumptions(False)]
    tests = tuple(watch.result() for watch in watches)
    returns, statuses = [each.total for each in played if each.total is not None], {test.status for test in tests}
    decided = reason is None and "unknown" not in statuses
    real = player if player and player.env is not None else None
    return Simulation(
        status=Status.VIOLATED if "failed" in statuses else Status.TESTED if decided else Status.UNKNOWN,
        env=real.name if real else env,
        plant=plant is not None,
        episodes=len(played),
        mean_return=statistics.mean(returns),
        return_interval=statistics.interval(returns),
        properties=tests,
        faults=trials.faults(played),
        played=tuple(played),
        seed=seeds.start,
        reason=reason,
        versions=real.versions() if real else {},
        assumptions=(*assumptions, _RANDOM_NOISE) if groups else tuple(assumptions),
        context=SimulationContext.of(subject, spec=tuple(props), episodes_wanted=len(seeds)),
    )


def _playing(
    subject: Subject, plant: Plant | None, env: str | None, arguments: Mapping[str, Any]
) -> AbstractContextManager[Player]:
    subject.compare_with_environment()
    if plant is None:
        return playing(subject, subject.oracle, env, arguments)
    return playing_plant(subject, plant, env, arguments)


def _watched(player: Player, seed: int, misreading: Misreading | None, watches: Sequence[Watch]) -> Episode:
    """Play one episode, extend it as far as the properties need to be decided, and record what it shows of each."""
    scores = any(watch.needs_scores for watch in watches)
    episode = player.play(Episode(seed), misreading, scores, 1 if player.env is None else None)
    while watches:
        states = np.array([*episode.values, player.values(episode.last)])
        states = states if np.isfinite(states[-1]).all() else states[:-1]
        findings = {watch: watch.finding(player, episode, states) for watch in watches}
        wanted = [watch.last_step(player) + 1 for watch, found in findings.items() if found.outcome == "undecided"]
        steps = min(max(wanted, default=0), 2 * len(episode.outputs), max(player.horizon, limits.WITNESS_STEPS + 1))
        if episode.stop is not None or steps <= len(episode.outputs):
            for watch, found in findings.items():
                watch.record(found, episode, states)
            break
        player.play(episode, misreading, scores, steps)
    return episode
