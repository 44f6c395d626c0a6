"""`simulate`: run the real environment, count the episodes that break a property, and price each sensor fault."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from stache_verify.claims.property import Property, load_properties
from stache_verify.claims.subject import Subject
from stache_verify.domains.builtins.registry import is_builtin
from stache_verify.results.simulation import Played, Simulation, SimulationContext
from stache_verify.results.status import Status
from stache_verify.runtime.budget import STOPS
from stache_verify.runtime.pace import Pace
from stache_verify.space.tolerances import TypedTolerance, read_tolerance
from stache_verify.tasks.common.calls import recorded
from stache_verify.tasks.common.inputs import Inputs, prepare
from stache_verify.tasks.common.player import Episode, Player, playing
from stache_verify.tasks.common.scopes import EPISODES, check_rollout_options
from stache_verify.tasks.simulate import statistics
from stache_verify.tasks.simulate.faults import FaultTrials
from stache_verify.tasks.simulate.misreadings import Noisiness, Sensor, sensors_of
from stache_verify.tasks.simulate.watch import Watch

log = logging.getLogger("stache_verify")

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

    The result is tested, not proved. It counts the episodes that break each property of `spec`. Each sensor of
    `tolerance`, alone and on the same seeds, reads high, reads low, is noisy and is stuck.
    """
    check_rollout_options(episodes, seed)
    props = [] if spec is None else load_properties(spec)
    # A built-in is made with its environment's arguments. Any other domain takes none, so they go to the environment.
    arguments = None if isinstance(domain, str) and is_builtin(domain) else inputs.pop("env_args", None)
    subject = prepare([policy], domain, inputs, on_grid=False)
    sensors = [] if tolerance is None else sensors_of(subject.space, read_tolerance(subject.space, tolerance))
    return run_episodes(subject, env, range(seed, seed + episodes), props, sensors, arguments)


def run_episodes(
    subject: Subject,
    env: str | None,
    seeds: range,
    props: Sequence[Property] = (),
    sensors: Sequence[Sensor] = (),
    arguments: Mapping[str, Any] | None = None,
) -> Simulation:
    """`simulate`, for tasks that have a subject already.

    Each seed gets all its episodes before the next one starts, so a budget cuts every question short alike.
    """
    watches, trials = [Watch(subject, prop) for prop in props], FaultTrials(sensors)
    groups: dict[Noisiness, list[Watch]] = {}
    for watch in watches:
        groups.setdefault(watch.noisiness, []).append(watch)
    truthful, played, cut, reason = groups.pop(Noisiness(), []), [], 0, None
    subject.budget.stage("simulating")
    pace = Pace(len(seeds), "episodes")
    with playing(subject, subject.oracle, env, arguments) as player, subject.budget.following(pace):
        scores = any(watch.needs_scores for watch in watches)
        try:
            for seed in seeds:
                episode = player.play(Episode(seed), scores=scores)
                _judge(player, episode, truthful)
                played.append(Played(seed, episode.total, len(episode.outputs)))
                cut += not episode.ended
                for noisiness, group in groups.items():
                    misreading = noisiness.misreading(subject.space, seed)
                    _judge(player, player.play(Episode(seed), misreading, scores), group)
                trials.play(player, episode)
                pace.advance()
        except STOPS as stop:
            reason = subject.budget.stopped_by(stop)
        assumptions = [*player.assumptions(seeds.start, len(played), cut), *subject.assumptions(grid=False)]
        name, versions = player.name, player.versions()
    tests, returns = tuple(watch.result() for watch in watches), [each.total for each in played]
    for test in tests:
        if test.episodes and not test.episodes_in_scope:
            log.warning(f"No episode entered the scope of the property {test.name!r}, so it was not put to the test.")
    failed = any(test.status == "failed" for test in tests)
    return Simulation(
        status=Status.VIOLATED if failed else Status.TESTED if reason is None else Status.UNKNOWN,
        env=name,
        episodes=len(played),
        mean_return=statistics.mean(returns),
        return_interval=statistics.interval(returns),
        properties=tests,
        faults=trials.faults(),
        played=tuple(played),
        seed=seeds.start,
        reason=reason,
        versions=versions,
        assumptions=(*assumptions, _RANDOM_NOISE) if groups else tuple(assumptions),
        context=SimulationContext.of(subject, spec=tuple(props), episodes_wanted=len(seeds)),
    )


def _judge(player: Player, episode: Episode, watches: Sequence[Watch]) -> None:
    """Right after the episode, while the environment still holds its last state."""
    if watches:
        states = np.array([*episode.values, player.values(episode.last)])
        for watch in watches:
            watch.judge(episode, states)
