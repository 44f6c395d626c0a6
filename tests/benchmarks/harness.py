"""One measurement in one fresh process: its CPU time, the memory that it adds, and a limit that it cannot overrun."""

import multiprocessing
import os
import resource
import signal
import sys
import time
from contextlib import contextmanager
from pathlib import Path

# Each process is forked from a server that has only imported these, which spares seconds of imports each time.
_CONTEXT = multiprocessing.get_context("forkserver")
_LIBRARIES = "torch", "z3", "numba", "scipy.optimize", "stable_baselines3"
_CONTEXT.set_forkserver_preload([*_LIBRARIES, "tests.benchmarks.measures"])
_WALL_SECONDS = 1800  # for a process that hangs without using the processor
_SETUP_SECONDS = 60
_MOST_BYTES = 4 * 2**30  # a solver that runs away must not take the machine with it


def isolated(measure, *arguments, **options):
    """The dict that `measure` returns, or one whose status is "timeout", "hung" or "crashed"."""
    receiver, sender = _CONTEXT.Pipe(duplex=False)
    process = _CONTEXT.Process(target=_answer, args=(sender, measure, arguments, options), daemon=True)
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(_WALL_SECONDS) else {"status": "hung"}
    except EOFError:
        process.join()
        return {"status": "timeout" if process.exitcode == -signal.SIGPROF else "crashed"}
    finally:
        process.kill()
        process.join()


def typical(repeats, measure, *arguments, **options):
    """The run of median time, or else one that did not finish."""
    runs = [isolated(measure, *arguments, **options) for _ in range(repeats)]
    unfinished = [run for run in runs if "seconds" not in run]
    return unfinished[0] if unfinished else sorted(runs, key=lambda run: run["seconds"])[repeats // 2]


def _answer(sender, measure, arguments, options):
    os.dup2(2, 1)  # solvers print, and standard output is for the tables
    signal.setitimer(signal.ITIMER_PROF, _SETUP_SECONDS)
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    sender.send(measure(*arguments, **options))


@contextmanager
def metered(limit):
    """Yields a dict that gets `seconds` and `bytes`. After `limit` CPU seconds the process ends, even inside C code."""
    cost, resting = {}, _resident_bytes()
    signal.setitimer(signal.ITIMER_PROF, limit)
    started = time.process_time()
    yield cost
    cost["seconds"] = time.process_time() - started
    signal.setitimer(signal.ITIMER_PROF, 0)
    cost["bytes"] = max(0, _peak_bytes() - resting)


def _peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _resident_bytes():
    pages = Path("/proc/self/statm")
    return int(pages.read_text().split()[1]) * resource.getpagesize() if pages.exists() else _peak_bytes()
