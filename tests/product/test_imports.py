"""A job imports only the large libraries that it needs, and says what to install if one is missing."""

import json
import subprocess
import sys
from importlib import resources

DEMO = str(resources.files("stache_verify") / "data" / "taxi-dqn.zip")
ON_TAXI = [DEMO, "--domain", "Taxi-v4"]
SCRIPT = """
import json, sys
sys.modules.update(dict.fromkeys(sys.argv[1].split()))
from stache_verify.cli.main import run
statuses = [run(command) for command in json.loads(sys.argv[2])]
print(statuses)
"""


def run_without(libraries, *commands):
    """The commands' exit statuses, and their messages."""
    arguments = [sys.executable, "-c", SCRIPT, libraries, json.dumps(commands)]
    done = subprocess.run(arguments, capture_output=True, text=True)
    return json.loads(done.stdout.splitlines()[-1]), done.stderr


def test_a_zip_is_explained_without_torch_and_checked_without_z3(tmp_path):
    certificate = str(tmp_path / "certificate.json")
    explain = ["explain", *ON_TAXI, "--state", "0,0,0,2", "-o", certificate]
    statuses, messages = run_without("torch stable_baselines3 matplotlib numba", explain)
    assert statuses == [0], messages
    check = ["check", certificate, "--policy", DEMO]
    statuses, messages = run_without("torch z3 scipy matplotlib numba", check, explain, [*explain, "--black-box"])
    assert statuses == [0, 2, 2], messages
    assert "pip install z3-solver" in messages and "pip install torch" in messages
