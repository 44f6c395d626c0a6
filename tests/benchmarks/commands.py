"""Every command, through the command line and through Python, beside the bare forward passes that it needs.

Run as `python -m tests.benchmarks.commands SHARED [WORD...]`, for the jobs whose command or name has one of the words.
"""

import importlib
import inspect
import os
import pkgutil
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
from threadpoolctl import threadpool_limits

import stache_verify
from stache_verify.policies.oracle.near_ties import NearTieGuard
from stache_verify.runtime.workers.job import ONE_THREAD
from stache_verify.space.observation import count, take
from stache_verify.tasks.init import init
from tests.benchmarks.jobs import jobs
from tests.benchmarks.markdown import TARGET_HEADINGS, table, verdict

HEADINGS = "command", "input", "command line", "Python", "passes", "their time", "Python ÷ that"
PROGRAM = [sys.executable, "-c", "from stache_verify.cli.main import main; main()"]
_LIBRARIES = "torch", "scipy.sparse.linalg", "scipy.sparse.csgraph", "scipy.special", "gymnasium"
_LIMIT_SECONDS = 60
_SAMPLE_SECONDS, _BATCH = 0.02, 2048


def whole_process(command):
    """Its CPU seconds on one core."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, capture_output=True, env=os.environ | ONE_THREAD, timeout=_LIMIT_SECONDS)
    if done.returncode not in (0, 1):
        raise RuntimeError(f"{command} ended with status {done.returncode}: {done.stderr}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def start_up(shared, rounds=3):
    """The runs take turns, since the machine's pace drifts."""
    explain = "explain", shared / "policies/taxi-dqn-100.zip", "--domain", "Taxi-v4", "--state", "0,0,0,2"
    commands = [*PROGRAM, *explain], [sys.executable, "-c", "import torch"]
    ours, torch = np.median([list(map(whole_process, commands)) for _ in range(rounds)], axis=0)
    measured = f"{ours:.2f} s: {ours / torch:.2f} times `import torch`"
    return "the whole command `explain` on Taxi", measured, "less than once", verdict(ours < torch)


def through_python(job):
    """CPU seconds without imports. As on the command line, no figures are prepared."""
    task = init if job.command == "init" else getattr(stache_verify, job.command)
    plain = {"figures": False} if "figures" in inspect.signature(task).parameters else {}
    unused = {"spec": None} if job.command == "prove" else {}
    started = time.process_time()
    task(*job.sources, **unused | plain | job.options)
    return time.process_time() - started


@contextmanager
def recording_batches():
    """Yields the batches that each policy was asked about, by (policy, whether the batch is a single row)."""
    batches, depth = defaultdict(list), [0]

    def recorded(method):
        def call(guard, observations, *arguments, **keywords):
            if not depth[0]:
                batch = observations() if callable(observations) else observations
                batches[guard.policy, count(batch) == 1].append(batch)
            depth[0] += 1
            try:
                return method(guard, observations, *arguments, **keywords)
            finally:
                depth[0] -= 1

        return call

    methods = {name: recorded(getattr(NearTieGuard, name)) for name in ("actions", "estimate", "run")}
    with mock.patch.multiple(NearTieGuard, **methods):
        yield batches


def distinct_rows(batches):
    """Rows are told apart by an irregular weighted sum."""

    def projected(batch):
        parts = batch.values() if isinstance(batch, dict) else [batch]
        flat = np.hstack([part.reshape(len(part), -1) for part in parts])
        return (flat * np.sin(np.arange(1, flat.shape[1] + 1))).sum(axis=1)

    return len(np.unique(np.concatenate(list(map(projected, batches)))))


def bare_seconds(policy, batch):
    """CPU seconds for one row of this batch in the policy's own runtime."""
    policy.evaluate(batch := take(batch, slice(_BATCH)))
    started, rounds = time.process_time(), 0
    while (spent := time.process_time() - started) < _SAMPLE_SECONDS:
        policy.evaluate(batch)
        rounds += 1
    return spent / rounds / count(batch)


def row(job):
    whole = whole_process([*PROGRAM, *job.command_line()])
    with recording_batches() as asked:
        seconds = through_python(job)
    rows = {key: distinct_rows(batches) for key, batches in asked.items()}
    bare = sum(number * bare_seconds(key[0], max(asked[key], key=count)) for key, number in rows.items())
    passes = (f"{sum(rows.values()):,}", f"{bare:.3f}", f"{seconds / bare:,.1f}") if rows else ("0", "", "")
    return f"`{job.command}`", job.name, f"{whole:.2f}", f"{seconds:.2f}", *passes


def _import_everything():
    for name in (
        *_LIBRARIES,
        *(found.name for found in pkgutil.walk_packages(stache_verify.__path__, "stache_verify.")),
    ):
        importlib.import_module(name)


if __name__ == "__main__":
    _import_everything()
    threadpool_limits(1)
    with tempfile.TemporaryDirectory() as folder:
        every, words = jobs(Path(sys.argv[1]), Path(folder)), sys.argv[2:] or [""]
        chosen = [job for job in every if any(word in f"{job.command} {job.name}" for word in words)]
        print(table(HEADINGS, map(row, chosen)), end="\n\n")
    print(table(TARGET_HEADINGS, [start_up(Path(sys.argv[1]))]))
