"""How `audit` scales. Each part yields rows of (work, measured, target, whether it is met), from one run.

python -m tests.benchmarks.audit POLICIES [whole] [log] [tolerance] [workers]

POLICIES is a folder with cartpole-dqn.zip, cartpole-ppo.zip and lunarlander-ppo.zip from the RL Baselines3 Zoo.
"""

import os

for _name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[_name] = "1"  # before NumPy loads

import subprocess  # noqa: E402
import sys  # noqa: E402
import tempfile  # noqa: E402
import time  # noqa: E402
import zipfile  # noqa: E402
from pathlib import Path  # noqa: E402

import numpy as np  # noqa: E402

from stache_verify import Domain, Factor, audit, load_policy  # noqa: E402
from tests.benchmarks.markdown import TARGET_HEADINGS, table, verdict  # noqa: E402

ENDS = {"x": 2.4, "velocity": 3, "angle": 0.2, "spin": 3}
ERRORS = {"x": 0.01, "y": 0.01, "vx": 0.02, "vy": 0.05, "angle": 0.02, "spin": 0.02}
LANDING_ROWS = 100_000
SEARCHED_STATES, ROUNDS = 600, 5


def grid(*steps):
    factors = [Factor.numerical(name, -end, end, step) for (name, end), step in zip(ENDS.items(), steps, strict=True)]
    return Domain(factors, actions=["left", "right"])


def timed(work):
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return result, time.perf_counter() - wall, time.process_time() - cpu


def fresh(function, *arguments):
    """The command that calls a function of this file in a new process."""
    script = f"import runpy, sys; runpy.run_path(sys.argv[1])['{function.__name__}'](*sys.argv[2:])"
    return [sys.executable, "-c", script, __file__, *arguments]


def bare_network(path, prefixes=("q_net.q_net.",), activation="ReLU"):
    import torch

    with zipfile.ZipFile(path) as archive, archive.open("policy.pth") as file:
        weights = torch.load(file, weights_only=True, map_location="cpu")
    own = [value for prefix in prefixes for key, value in weights.items() if key.startswith(prefix)]
    layers = []
    for weight in own[::2]:
        layers += [torch.nn.Linear(*reversed(weight.shape)), getattr(torch.nn, activation)()]
    network = torch.nn.Sequential(*layers[:-1]).requires_grad_(False)
    network.load_state_dict(dict(zip(network.state_dict(), own, strict=True)))
    return network


def bare_seconds(network, observations):
    """Torch alone, on ready-made observations, at the quickest of several batch sizes."""
    import torch

    def forward(rows, batch):
        with torch.inference_mode():
            for part in torch.from_numpy(observations[:rows]).split(batch):
                network(part)

    batch = min((256, 1024, 4096, 16384), key=lambda batch: timed(lambda: forward(300_000, batch))[2])
    return timed(lambda: forward(len(observations), batch))[2]


def whole(policies):
    path, domain = policies / "cartpole-dqn.zip", grid(0.096, 0.1, 0.00625, 0.12)
    space, policy = domain.space, load_policy(path)
    bare = bare_seconds(bare_network(path), domain.encoders["vector"].encode(space.unrank(np.arange(space.size))))
    result, _, cpu = timed(lambda: audit(policy, domain))
    work = f"all {result.states:,} states: {result.regions} regions, {result.near_ties:,} near ties"
    measured = f"{cpu:.1f} s: {cpu / bare:.2f} times the bare forward passes ({bare:.1f} s)"
    yield work, measured, "at most 3 times", cpu <= 3 * bare and result.undecided == 0


def resident(field):
    """In MiB, on Linux."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def audit_log(policy_path, log_path):
    """In a fresh process: prints the CPU time and the growth of the peak memory."""
    import torch  # noqa: F401  # a near tie would import it within the measured run

    policy, domain = load_policy(policy_path), grid(0.2, 0.25, 0.02, 0.25)
    audit(policy, Domain([Factor.numerical(name, 0, 1) for name in ENDS]))  # so that the run pays for no imports
    before = resident("VmRSS")
    print(timed(lambda: audit(policy, domain, states=log_path))[2], resident("VmHWM") - before)


def log(policies):
    random, costs = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as folder:
        for rows in (250_000, 1_000_000):
            path, values = Path(folder, f"{rows}.csv"), random.uniform(-1, 1, (rows, 4)) * list(ENDS.values())
            columns = np.column_stack((values, values[:, 3] > 0))
            np.savetxt(path, columns, "%.8g", ",", header=",".join([*ENDS, "action"]), comments="")
            output = subprocess.check_output(fresh(audit_log, policies / "cartpole-ppo.zip", path))
            costs.append([float(number) for number in output.split()])
    yield from growth("logs of 250,000 and 1,000,000 rows", costs)


def growth(work, costs):
    """From the seconds and the memory of a job, and of one that is four times as large."""
    for (small, large), unit, digits in zip(np.transpose(costs), ("s", "MiB"), (1, 0), strict=True):
        measured = f"{small:.{digits}f} and {large:.{digits}f} {unit}: {large / small:.2f} times"
        yield work, measured, "at most 5 times", large <= 5 * small


def landings(network, count):
    """The observations of the agent's own episodes, from seed 0 on."""
    import gymnasium
    import torch

    env, rows, seed = gymnasium.make("LunarLander-v3"), [], 0
    while len(rows) < count:
        observation, ends, seed = env.reset(seed=seed)[0], [False], seed + 1
        while not any(ends):
            rows.append(observation)
            observation, _, *ends, _ = env.step(int(network(torch.from_numpy(observation)).argmax()))
    return np.array(rows[:count])


def audit_errors(policy_path, log_path, share):
    """In a fresh process: prints the CPU time, the growth of the peak memory, and the undecided and flippable rows."""
    legs = [Factor.numerical(name, 0, 1) for name in ("left_leg", "right_leg")]
    domain = Domain([*(Factor.numerical(name, -5, 5, real=True) for name in ERRORS), *legs], actions=4)
    policy, errors = load_policy(policy_path), {name: round(e * float(share), 9) for name, e in ERRORS.items()}
    audit(policy, domain, states=np.zeros((1, 8)), tolerance=errors)  # so that the run pays for no imports
    before = resident("VmRSS")
    result, _, cpu = timed(lambda: audit(policy, domain, states=log_path, tolerance=errors))
    print(cpu, resident("VmHWM") - before, result.tolerance.undecided, result.tolerance.flippable)


def tolerance(policies):
    """Most rows flip under the whole errors, and need no bound. Under a tenth of them, most must be proved."""
    path = policies / "lunarlander-ppo.zip"
    network = bare_network(path, ("mlp_extractor.policy_net.", "action_net."), "Tanh")
    rows = landings(network, LANDING_ROWS)
    bare = bare_seconds(network, np.tile(rows, (10, 1))) / 10

    def measure(count, share):
        with tempfile.TemporaryDirectory() as folder:
            np.save(log_path := Path(folder, "log.npy"), rows[:count])
            return list(map(float, subprocess.check_output(fresh(audit_errors, path, log_path, share)).split()))

    for share in ("1", "0.1"):
        cpu, memory, undecided, flippable = measure(len(rows), share)
        work, passes = f"{len(rows):,} LunarLander rows, errors times {share}", cpu / bare
        yield work, f"{cpu:.1f} s: {passes:.0f} forward passes a row", "at most 500", passes <= 500
        counts = f"{undecided:,.0f} undecided, {flippable:,.0f} flippable"
        yield work, counts, "at most 1% undecided", undecided <= len(rows) / 100
    yield from growth("a quarter of those rows, and all", [measure(len(rows) // 4, share)[:2], [cpu, memory]])


def long_job(policies):
    policy, domain = load_policy(Path(policies, "cartpole-dqn.zip")), grid(0.005, 0.005, 0.0004, 0.005)
    states = np.random.default_rng(0).uniform(-0.25, 0.25, (SEARCHED_STATES, 4)) * list(ENDS.values())
    return lambda part=slice(None), **options: timed(lambda: audit(policy, domain, states=states[part], **options))[:2]


def audit_half(policies, half):
    """In a fresh process: prints the wall-clock time."""
    print(long_job(policies)(slice(int(half), None, 2))[1])


def workers(policies):
    """By the wall clock, with the start and the shutdown of workers. The machine's pace drifts, so runs take turns.

    The halves are two plain processes at once, with nothing to start or send: the most that the machine gives.
    """
    run, same, rounds = long_job(policies), True, []
    for _ in range(ROUNDS):
        (two, together), (one, alone) = run(workers=2), run()
        halves = [subprocess.Popen(fresh(audit_half, policies, half), stdout=subprocess.PIPE) for half in "01"]
        apart = max(float(half.communicate()[0]) for half in halves)
        same &= all(getattr(one, part) == getattr(two, part) for part in ("radius_histogram", "brittle", "factors"))
        rounds.append((alone, together, apart))
    alone, together, apart = np.transpose(rounds)
    work, gains = f"{SEARCHED_STATES:,} states of a fine grid", alone / together
    yield f"{work}, one process", f"{over_rounds(alone, 1)} s", "", None
    measured = f"{over_rounds(together, 1)} s: {over_rounds(gains, 2)} times as fast"
    yield f"{work}, two workers", measured, "1.6 times, with the same claims", same and np.median(gains) >= 1.6
    measured = f"{over_rounds(apart, 1)} s: {over_rounds(alone / apart, 2)} times as fast"
    yield f"{work}, two halves in separate commands", measured, "", None


def over_rounds(values, digits):
    return f"{np.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def main(arguments=None):
    parts = {part.__name__: part for part in (whole, log, tolerance, workers)}
    folder, *names = (sys.argv[1:] if arguments is None else arguments) or [""]
    if not Path(folder, "cartpole-dqn.zip").is_file() or set(names) - set(parts):
        print(__doc__)
        return 2
    rows = [row for name in names or parts for row in parts[name](Path(folder))]
    print(table(TARGET_HEADINGS, [(*cells, "" if met is None else verdict(met)) for *cells, met in rows]))
    return int(not all(met for *_, met in rows if met is not None))


if __name__ == "__main__":
    sys.exit(main())
