"""Workers: real processes, and a real Ray that the tests start on loopback."""

import math
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest

from stache_verify import Domain, Factor, InputError, audit, diff, explain, prove
from stache_verify.cli.main import run
from stache_verify.engines.bounds.bounder import Bounder
from stache_verify.runtime.workers.team import Team
from tests.audit.private_ray import private_ray
from tests.audit.reference import claims

GRID = Domain([Factor.numerical("x", 0, 29), Factor.cyclic("y", range(20))], actions=3, valid="x != y")
FINE = Domain([Factor.numerical(name, -1, 1, 0.002) for name in "xyz"], actions=["low", "high"])

# The first worker that is asked about a state with x = 20 kills its own process, with its batch unanswered.
MORTAL = """
import os, signal
from beside_the_policy import action

def policy(x):
    if os.getpid() != {driver} and x[0] == 20:
        try:
            os.mkdir({mark!r})
        except FileExistsError:
            open({mark!r} + "/done again", "w").close()
        else:
            os.kill(os.getpid(), signal.SIGKILL)
    return action(x)
"""


@contextmanager
def eager(queries=True):
    """Workers start at once. Gives a list that gets the function behind each result that one sends back."""
    received, collect = [], Team._collect

    def counted(self, job, items, waiting, running, done, seconds):
        before, failure = len(done), collect(self, job, items, waiting, running, done, seconds)
        received.extend([job.run.__name__] * (len(done) - before))
        return failure

    with (
        patch.multiple("stache_verify.runtime.workers.team", TRIAL=0, LONG=0),
        patch("stache_verify.policies.oracle.parallel.WORTH_SENDING", 1e-9 if queries else math.inf),
        patch.object(Team, "_collect", counted),
    ):
        yield received


def test_the_claims_survive_a_killed_worker(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "beside_the_policy.py").write_text("def action(x):\n    return int(x[0] // 7 + x[1] // 9) % 3\n")
    (tmp_path / "mortal.py").write_text(MORTAL.format(driver=os.getpid(), mark=str(tmp_path / "killed")))
    alone = audit(f"{tmp_path}/mortal.py:policy", GRID)
    assert not (tmp_path / "killed").exists()
    with eager() as received:
        together = audit(f"{tmp_path}/mortal.py:policy", GRID, workers=2)
    assert (tmp_path / "killed" / "done again").exists()
    assert (claims(together), together.queries) == (claims(alone), alone.queries)
    assert received


def network(margin):
    """On a coarse grid, the least lead of "high" is the margin."""
    import torch

    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(3, 24), torch.nn.Tanh(), torch.nn.Linear(24, 2)).requires_grad_(False)
    module[0].weight *= 4
    scores = module(torch.cartesian_prod(*[torch.linspace(-1, 1, 21)] * 3))
    module[2].bias[1] += margin + (scores[:, 0] - scores[:, 1]).max()
    return module


class TestOnLocalProcesses:
    def test_searches_are_spread(self):
        domain = Domain([Factor.numerical(name, 0, 9_999) for name in "xy"], actions=2)
        options = {"states": [[5000, 4990 + i] for i in range(6)]}
        with patch("stache_verify.tasks.audit.search._REGION_STATES", 0):
            alone = audit(policy := lambda x: int(x[0] + x[1] > 10_000), domain, **options)
            with eager(queries=False) as received:
                together = audit(policy, domain, workers=2, **options)
        assert (claims(together), received) == (claims(alone), ["metered"] * 6)

    @pytest.mark.parametrize("task", ["explain", "prove", "diff"])
    def test_cells_are_spread(self, task):
        def claim(**inputs):
            if task == "explain":
                found = explain(network(-0.1), FINE, (0, 0, 0), region=False, cross_check=False, **inputs)
                return found.status, found.radius, found.counterfactuals
            if task == "prove":
                spec = [{"name": "high", "always": "action == 'high'"}]
                return prove(network(0.05), FINE, spec, cross_check=False, **inputs).status
            return diff(network(0.05), network(0.06), FINE, **inputs).status

        small = property(lambda _: 4, lambda *_: None)  # so that a quick proof has several batches
        with eager(queries=False) as received, patch.object(Bounder, "batch", small, create=True):
            with patch.object(Team, "close", autospec=True, side_effect=Team.close) as closed:
                together = claim(workers=2)
            assert closed.called
        assert together == claim()
        assert "_bound" in received

    def test_a_query_limit_holds(self):
        with eager() as received:
            result = audit(lambda x: int(x[0] > 3), GRID, workers=2, max_queries=100)
        assert (result.status, result.queries, bool(received)) == ("unknown", 100, True)

    def test_a_faulty_policy_is_reported_as_without_workers(self):
        with eager(), pytest.raises(InputError, match="returned action 7 at x=29"):
            audit(lambda x: 7 * int(x[0] == 29), GRID, workers=2)

    def test_a_policy_that_cannot_travel_is_asked_here(self, caplog):
        lock = threading.Lock()
        with eager() as received:
            result = audit(lambda x: int(x[0] > 3 or lock.locked()), GRID, workers=2)
        assert (result.status, received) == ("proved", [])
        assert "cannot pickle" in caplog.text


@pytest.fixture(scope="class")
def address():
    pytest.importorskip("ray")
    with private_ray(2) as found:
        yield found


class TestOnRay:
    def test_the_cluster_that_the_program_has_joined_is_used_and_left_running(self, address, caplog):
        caplog.set_level("INFO")
        with eager() as received:
            together = audit(policy := lambda x: int(x[0] > 3), GRID, workers=2)
        assert claims(together) == claims(audit(policy, GRID)) and received
        assert "2 Ray workers" in caplog.text and sys.modules["ray"].is_initialized()

    def test_another_process_joins_by_address(self, address):
        script = (
            "import logging, sys, stache_verify as s, stache_verify.runtime.workers.team as t\n"
            "logging.basicConfig(level='INFO')\n"
            "t.TRIAL = t.LONG = t.WORTH_SENDING = 0\n"
            "line = s.Domain([s.Factor.numerical('x', 0, 99)], actions=2)\n"
            "print(s.explain(lambda x: int(x[0] > 70), line, [0], ray=sys.argv[1]).radius,"
            " sys.modules['ray'].is_initialized())"
        )
        done = subprocess.run([sys.executable, "-c", script, address], capture_output=True, text=True, timeout=120)
        assert done.stdout.split() == ["71", "False"], done.stderr
        assert "spread over 2 Ray workers" in done.stderr
        assert "cannot be used" not in done.stderr


def test_local_workers_need_no_ray_and_no_guard_around_the_script(tmp_path):
    (tmp_path / "job.py").write_text(
        "import logging, sys, stache_verify as s, stache_verify.runtime.workers.team as t\n"
        "sys.modules['ray'] = None\n"
        "logging.basicConfig(level='INFO')\n"
        "t.TRIAL = t.LONG = t.WORTH_SENDING = 0\n"
        "print(s.audit(lambda x: 0, s.Domain([s.Factor.numerical('x', 0, 99)]), workers=2).status)"
    )
    done = subprocess.run([sys.executable, tmp_path / "job.py"], capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["proved"], done.stderr
    assert "spread over 2 workers" in done.stderr and "cannot be used" not in done.stderr


def test_a_missing_extra_gives_the_remedy(capsys):
    with patch.dict(sys.modules, ray=None):
        assert run(["audit", "policy.npy", "--domain", "Taxi-v4", "--ray", "auto"]) == 2
    assert "pip install 'stache-verify[ray]'" in capsys.readouterr().err


@pytest.mark.parametrize(
    "inputs", [{"workers": 0}, {"workers": 2.5}, {"ray": "head"}, {"ray": "head:port"}, {"ray": 7}]
)
def test_bad_requests_are_refused(inputs):
    with pytest.raises(InputError, match="--workers is|--ray is"):
        audit(np.zeros(600, int), GRID, **inputs)


def test_an_address_where_nothing_listens_is_refused():
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No Ray cluster answers"):
            audit(np.zeros(600, int), GRID, ray=f"127.0.0.1:{ours.getsockname()[1]}")
