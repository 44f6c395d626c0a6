"""How `audit` scales. Each figure is a ratio within one run.

python tests/benchmarks/audit.py POLICIES [whole] [log] [workers]

POLICIES is a folder with cartpole-dqn.zip and cartpole-ppo.zip from the RL Baselines3 Zoo.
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

ENDS = {"x": 2.4, "velocity": 3, "angle": 0.2, "spin": 3}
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


def verdict(text, met):
    print(f"  {text}: {'met' if met else 'MISSED'}")
    return met


def bare_network(path):
    import torch

    with zipfile.ZipFile(path) as archive, archive.open("policy.pth") as file:
        weights = torch.load(file, weights_only=True, map_location="cpu")
    own = {key.removeprefix("q_net.q_net."): value for key, value in weights.items() if key.startswith("q_net.")}
    layers = []
    for number in range(0, len(own), 2):
        layers += [torch.nn.Linear(*reversed(own[f"{number}.weight"].shape)), torch.nn.ReLU()]
    network = torch.nn.Sequential(*layers[:-1]).requires_grad_(False)
    network.load_state_dict(own)
    return network


def whole(policies):
    """Against torch alone, on ready-made observations, at the quickest of several batch sizes."""
    import torch

    path, domain = policies / "cartpole-dqn.zip", grid(0.096, 0.1, 0.00625, 0.12)
    space, network, policy = domain.space, bare_network(path), load_policy(path)
    observations = torch.from_numpy(domain.encoders["vector"].encode(space.unrank(np.arange(space.size))))

    def forward(rows, batch):
        with torch.inference_mode():
            for part in observations[:rows].split(batch):
                network(part)

    batch = min((256, 1024, 4096, 16384), key=lambda batch: timed(lambda: forward(300_000, batch))[2])
    _, bare_wall, bare = timed(lambda: forward(space.size, batch))
    result, wall, cpu = timed(lambda: audit(policy, domain))
    print(f"All {result.states:,} states: {result.regions} regions, {result.near_ties:,} near ties")
    print(f"  audit {cpu:.1f} s of CPU ({wall:.1f} s wall); forward passes {bare:.1f} s ({bare_wall:.1f} s wall)")
    return verdict(f"{cpu / bare:.2f} times the forward passes, at most 3", cpu <= 3 * bare and result.undecided == 0)


def resident(field):
    """In MiB, on Linux."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def audit_log(policy_path, log_path):
    """In a fresh process: prints the CPU time and the growth of the peak memory."""
    policy, domain = load_policy(policy_path), grid(0.2, 0.25, 0.02, 0.25)
    audit(policy, Domain([Factor.numerical(name, 0, 1) for name in ENDS]))  # so that the run pays for no imports
    before = resident("VmRSS")
    print(timed(lambda: audit(policy, domain, states=log_path))[2], resident("VmHWM") - before)


def log(policies):
    random, costs = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as folder:
        for rows in (250_000, 1_000_000):
            path, values = Path(folder, f"{rows}.csv"), random.uniform(-1, 1, (rows, 4)) * list(ENDS.values())
            table = np.column_stack((values, values[:, 3] > 0))
            np.savetxt(path, table, "%.8g", ",", header=",".join([*ENDS, "action"]), comments="")
            output = subprocess.check_output(fresh(audit_log, policies / "cartpole-ppo.zip", path))
            costs.append([float(number) for number in output.split()])
            print(f"A log of {rows:,} rows: {costs[-1][0]:.1f} s of CPU, {costs[-1][1]:.0f} MiB")
    seconds, memory = np.divide(costs[1], costs[0])
    text = f"4 times the rows take {seconds:.2f} times the time and {memory:.2f} times the memory, at most 5"
    return verdict(text, max(seconds, memory) <= 5)


def long_job(policies):
    policy, domain = load_policy(Path(policies, "cartpole-dqn.zip")), grid(0.005, 0.005, 0.0004, 0.005)
    states = np.random.default_rng(0).uniform(-0.25, 0.25, (SEARCHED_STATES, 4)) * list(ENDS.values())
    return lambda part=slice(None), **options: timed(lambda: audit(policy, domain, states=states[part], **options))[:2]


def audit_half(policies, half):
    """In a fresh process: prints the wall-clock time."""
    print(long_job(policies)(slice(int(half), None, 2))[1])


def workers(policies):
    """By the wall clock, with the start and the shutdown of Ray. A shared machine's pace drifts, so runs take turns.

    The halves are two plain processes at once, with nothing to start or send: the most that the machine gives.
    """
    run, same, gains, ceilings = long_job(policies), True, [], []
    print(f"{SEARCHED_STATES:,} states of a fine grid, in {ROUNDS} rounds")
    for _ in range(ROUNDS):
        (two, together), (one, alone) = run(workers=2), run()
        halves = [subprocess.Popen(fresh(audit_half, policies, half), stdout=subprocess.PIPE) for half in "01"]
        apart = max(float(half.communicate()[0]) for half in halves)
        same &= all(getattr(one, part) == getattr(two, part) for part in ("radius_histogram", "brittle", "factors"))
        gains.append(alone / together)
        ceilings.append(alone / apart)
        print(
            f"  one process {alone:.1f} s; two workers {together:.1f} s ({gains[-1]:.2f}); "
            f"two halves without Ray {apart:.1f} s ({ceilings[-1]:.2f})"
        )
    gain = np.median(gains)
    text = f"in the median {gain:.2f} times as fast (the halves {np.median(ceilings):.2f}), at least 1.6"
    return verdict("the same claims", same) & verdict(text, gain >= 1.6)


def main(arguments=None):
    parts = {part.__name__: part for part in (whole, log, workers)}
    folder, *names = (sys.argv[1:] if arguments is None else arguments) or [""]
    if not Path(folder, "cartpole-dqn.zip").is_file() or set(names) - set(parts):
        print(__doc__)
        return 2
    return int(not all([parts[name](Path(folder)) for name in names or parts]))  # noqa: C419


if __name__ == "__main__":
    sys.exit(main())
