"""Whatever is done to a certificate, the checker gives a verdict or asks for an input. It never crashes."""

import json
from contextlib import suppress
from functools import cache
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify import InputError, check
from stache_verify.cli.main import run
from stache_verify.runtime.budget import Budget, Undecided
from tests.checker import damage
from tests.checker.test_mutations import places
from tests.worlds import altered

original = cache(damage.original)


@pytest.mark.parametrize("name", [*(name for name in damage.EXAMPLES if "version-2" in name), *damage.FRESH])
@settings(max_examples=settings().max_examples // 4)
@given(st.integers())
def test_a_damaged_certificate_gets_a_verdict(name, seed):
    certificate, policies = original(name)
    with suppress(InputError):
        verdict = check(damage.damaged(certificate, Random(seed)), policies, time=0.3)
        assert str(verdict) and json.dumps(verdict.to_dict()) and "memory" not in (verdict.reason or "")


def changed(name, key, value):
    certificate, policies = original(name)
    return altered(
        certificate, next(path for path, _ in places(certificate) if path[-len(key) :] == key), value
    ), policies


@pytest.mark.parametrize(
    "text", ["1e999", "NaN", '"\\ud800"', "9" * 5000, *("[" * n + "]" * n for n in (400, 900, 9000))], ids=len
)
def test_an_odd_value_in_a_file_is_rejected_in_every_output(tmp_path, capsys, text):
    certificate, _ = changed("prove-valid.json", ("claim", "status"), "odd")
    (path := tmp_path / "c.json").write_text(json.dumps(certificate).replace('"odd"', text))
    policy = damage.ROOT / damage.EXAMPLES["prove-valid.json"][0]
    assert run(["check", str(path), "--policy", str(policy), "--json", "--junit", str(tmp_path / "j.xml")]) == 1
    assert '"rejected"' in capsys.readouterr().out


def test_cells_that_cannot_be_unpacked_are_rejected():
    assert check(*changed("invariant", ("proofs", 0, "cells"), "AAAA")).status == "rejected"


@pytest.mark.parametrize(
    "change", [("cases of sums", ("cover", 0), ["outside"]), ("invariant", ("stride",), 10**18)], ids=["sums", "stride"]
)
def test_a_budget_ends_a_check_that_the_file_makes_endless(monkeypatch, change):
    endless, ticks = changed(*change), iter(range(30))

    def tick(_):
        if next(ticks, None) is None:
            raise Undecided("the work is spent")

    monkeypatch.setattr(Budget, "tick", tick)
    assert check(*endless).status != "accepted"
