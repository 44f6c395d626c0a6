from pathlib import Path

import pytest

LINE = 'actions = 2\n[[factor]]\nname = "x"\ntype = "numerical"\nlow = 0\nhigh = 999\n'


@pytest.fixture
def prove_with(tmp_path, monkeypatch):
    """Writes a policy with this body, and gives the command that proves that it takes action 0 on a line."""
    monkeypatch.chdir(tmp_path)
    Path("d.toml").write_text(LINE)
    Path("s.toml").write_text('[[property]]\nname = "p"\nalways = "action == 0"\n')

    def command(body="return 0"):
        Path("p.py").write_text(f"import signal, time\n\n\ndef policy(o):\n    {body}\n")
        return ["prove", "p.py:policy", "--domain", "d.toml", "--spec", "s.toml"]

    return command
