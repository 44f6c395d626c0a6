"""`init --states`: ranges and steps from a log."""

import numpy as np

from stache_verify.domains.load import load_domain
from stache_verify.domains.logged import read_states
from stache_verify.tasks.init import init


def drafted(tmp_path, env, log):
    init(env, tmp_path / "domain.toml", states=log)
    domain = load_domain(tmp_path / "domain.toml")
    rows = read_states(log, domain)
    assert not rows.outside.any()
    return domain.space.factors, rows.values


def test_small_large_and_constant_readings(tmp_path, caplog):
    log = np.random.default_rng(0).normal(size=(50, 4)) * [1e-4, 1e4, 1, 0] + [1, 0, -7, 0]
    factors, values = drafted(tmp_path, "CartPole-v1", log)
    assert all(factor.fractional for factor in factors) and "infinite" not in caplog.text
    for factor, span in zip(factors[:3], np.ptp(values, axis=0), strict=False):
        assert 100 <= span / factor.step <= 250 and factor.size < 1.2 * span / factor.step


def test_an_angle_comes_from_its_cosine_and_sine(tmp_path):
    (angle, _), _ = drafted(tmp_path, "Pendulum-v1", {"obs": [[np.cos(a), np.sin(a), a] for a in (0.0, 1.0)]})
    assert (float(angle.low), float(angle.number(angle.size - 1))) == (-0.05, 1.05)
