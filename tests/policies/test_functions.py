import functools
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from stache_verify.policies.formats.function import batched
from stache_verify.policies.load import load_policy
from stache_verify.runtime.errors import InputError, PolicyError
from stache_verify.space.observation import ObservationSpec
from tests.policies.support import bound

ROWS = np.array([[0, 9], [2, 9], [1, 9]], np.float32)
NAMES = ["LEFT", "stay", " Right"]


@pytest.mark.parametrize(
    "rule",
    [
        lambda o: int(o[0]),
        lambda o: o[0],
        lambda o: o[:1],
        lambda o: np.array(int(o[0])),
        lambda o: torch.tensor(int(o[0])),
        lambda o: NAMES[int(o[0])],
        lambda o: "right" if o[0] == 2 else o[0] == 1,
        lambda o: "right" if o[0] == 2 else o[:1].astype(int),
        lambda o: (np.array(int(o[0])), None),
        lambda o: np.eye(3)[int(o[0])],
        lambda o: np.eye(3, dtype=int)[None, int(o[0])],
        lambda o: tuple(-abs(o[0] - i) for i in range(3)),
        lambda o: torch.eye(3, requires_grad=True)[int(o[0])],
        lambda o: {"right": o[0] == 2, "left": o[0] == 0, "stay": o[0] == 1},
        batched(lambda o: o[:, 0].astype(int)),
        batched(lambda o: o[:, :1]),
        batched(lambda o: o[:, 0].astype(int).squeeze()),
        batched(lambda o: [NAMES[int(x)] for x in o[:, 0]]),
        batched(lambda o: (o[:, 0].astype(int), None)),
        batched(lambda o: torch.eye(3)[o[:, 0]]),
        functools.partial(batched(lambda o, column: o[:, column]), column=0),
    ],
)
def test_each_way_to_answer(rule):
    policy = bound(rule)
    assert policy.evaluate(ROWS).actions.tolist() == [0, 2, 1]
    assert policy.evaluate(ROWS[1:2]).actions.tolist() == [2]
    assert not policy.pinned


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (lambda o: None, "None, which is not an action"),
        (lambda o: 0.5, "0.5, which is not an action"),
        (lambda o: np.nan, "NaN"),
        (lambda o: 10**30, "unknown action"),
        (lambda o: "lfet", "Did you mean 'left'"),
        (lambda o: [1, 2], "2 scores, but the domain has 3"),
        (lambda o: np.ones((3, 3)), "shape"),
        (lambda o: [], "shape"),
        (lambda o: 0 if o[0] else [1, 2, 3], "different shapes"),
        (lambda o: (np.array(1), np.array(0.5)), "pair"),
        (lambda o: 1 / 0, "ZeroDivisionError"),
        (lambda o: sys.exit(0), "SystemExit"),
        (batched(lambda o: o[:2, 0]), "for a batch of 3"),
        (batched(lambda o: 0), "for a batch of 3"),
    ],
)
def test_answers_that_are_refused(rule, words):
    with pytest.raises(PolicyError, match=words):
        bound(rule).evaluate(ROWS)


def test_a_function_may_reuse_its_answer_and_spoil_its_observation():
    scores = np.zeros(3)

    def rule(observation):
        scores[:] = np.eye(3)[int(observation[0])]
        observation[:] = 0
        return scores

    assert bound(rule).evaluate(ROWS).actions.tolist() == [0, 2, 1] == ROWS[:, 0].tolist()


def test_indices_dicts_and_methods():
    assert bound({0: 2, 1: 0}.get, ObservationSpec("index", count=2)).evaluate(np.arange(2)).actions.tolist() == [2, 0]
    assert bound(lambda o: o["a"][0] * o["b"]).evaluate({"a": ROWS, "b": np.array([1, 1, 0])}).actions.tolist() == [
        0,
        2,
        0,
    ]
    policy = bound(batched(np.array([2, 0]).take))
    assert not policy.rowwise and policy.evaluate(np.arange(2)).actions.tolist() == [2, 0]


def test_the_hash_of_a_file_covers_its_text_and_the_name(tmp_path):
    text = b"import numpy\ndef a(o): return 0\ndef b(o): return 1\ntable = numpy.eye(3)\n"
    for name, content in (("one", text), ("windows", text.replace(b"\n", b"\r\n")), ("other", text + b"c = 1")):
        (tmp_path / f"{name}.py").write_bytes(content)
    one, windows, *others = (
        load_policy(f"{tmp_path}/{r}").sha256 for r in ("one.py:a", "windows.py:a", "one.py:b", "other.py:a")
    )
    assert one == windows and one not in others
    assert load_policy(f"{tmp_path}/one.py:table").identity() == load_policy(np.eye(3)).identity()


def test_the_hash_of_a_live_function():
    def above(limit):
        return lambda o: o[0] > limit

    rules = [
        above(1),
        above(2),
        above(np.ones(1)),
        above(np.zeros(1)),
        lambda o: 0,
        lambda o: 1,
        functools.partial(max, 1),
    ]
    assert len({load_policy(rule).sha256 for rule in rules}) == len(rules)
    assert load_policy(above(1)).sha256 == load_policy(rules[0]).sha256
    script = "from stache_verify.policies.load import *; print(load_policy(lambda o: o in {'a', 'b', 'c', 'd'}).sha256)"
    runs = [
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": s}) for s in "12"
    ]
    assert runs[0] == runs[1]


@pytest.mark.parametrize(
    "mask",
    [
        lambda o: [True, True, o[0] > 0],
        lambda o: np.array([1, 1, o[0] > 0], np.int8),
        lambda o: {0, 1, 2} if o[0] else {0, 1},
        lambda o: ["left", "stay", "right"][: 2 + bool(o[0])],
        batched(lambda o: np.arange(3) < 2 + o[:, :1]),
    ],
)
def test_each_way_to_mask(mask):
    def rule(observation):
        return [-np.inf, -np.inf, 1]

    policy = bound(rule, mask=mask)
    assert policy.evaluate(ROWS).actions.tolist() == [0, 2, 2]
    assert policy.evaluate(ROWS).allowed[:, 2].tolist() == [False, True, True]
    assert policy.sha256 not in (bound(rule).sha256, bound(rule, mask=lambda o: [0, 1, 1]).sha256)


@pytest.mark.parametrize(
    ("mask", "words"),
    [
        (lambda o: [0, 2], "3 flags"),
        (lambda o: [0, 1, 2], "3 flags"),
        (lambda o: {3}, "cannot be read"),
        (lambda o: None, "3 flags"),
        (lambda o: set(), "no action"),
        (lambda o: o[5], "mask raised IndexError"),
        (7, "Give a function"),
    ],
)
def test_masks_that_are_refused(mask, words):
    with pytest.raises(PolicyError, match=words):
        bound(lambda o: [1, 2, 3], mask=mask).evaluate(ROWS)


def test_options_that_do_not_apply_are_refused():
    policy = load_policy(lambda o: 0)
    assert load_policy(policy) is policy
    for source, options, words in (
        (policy, {"mask": len}, "already loaded"),
        (lambda o: 0, {"output": 0}, "--policy-output"),
        (np.eye(3), {"vecnormalize": "stats.pkl"}, "does not apply"),
        (lambda o: 0, {"vecnormalize": True}, "VecNormalize"),
        (lambda o: 0, {"mask": lambda o: [1, 1, 1]}, "needs scores"),
    ):
        with pytest.raises(PolicyError, match=words):
            load_policy(source, **options).evaluate(ROWS)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.zip", b"version https://git-lfs.github.com/spec/v1", "LFS"),
        ("a.zip", b"", "empty"),
        ("a.pkl", b"\x80\x04N.", "pickle"),
        ("a.h5", b"\x89HDF", "not a kind of policy"),
        ("a.zip", b"PK\x05\x06" + bytes(18), "holds no policy"),
        ("a.py", b"", "file.py:name"),
    ],
)
def test_files_that_are_not_policies(name, content, words, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=words):
        load_policy(tmp_path / name)
