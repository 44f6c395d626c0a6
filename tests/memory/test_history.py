"""One decision after a history, episodes, and the questions that memory rules out."""

import contextlib
import copy
import itertools

import numpy as np
import pytest

from stache_verify import Domain, attribute, audit, check, diff, explain, prove, simulate, tube, why
from stache_verify.runtime.errors import InputError
from stache_verify.tables.logs import read_log
from tests.memory.support import CHOICE, FACTORS, Passed, to_onnx

HISTORY = {"x": [1.9, -0.3, 0.7], "y": [-1.2, 1.6, 0.1]}
GRID = np.array(list(itertools.product(np.arange(-2, 2.1, 0.25), repeat=2)))
QUICK = {"region": False, "attribution": False, "figures": False}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return to_onnx(Passed("lstm", 3), tmp_path_factory.mktemp("memory") / "p.onnx", batched=True)


def radius_after(rows, state, module=None):
    module = module or Passed("lstm", 3)
    own, *others = (module.along([*rows, each])[-1].argmax() for each in (state, *GRID))
    return int(4 * np.abs(GRID[np.array(others) != own] - state).sum(axis=1).min())


def test_explain_agrees_with_enumeration_after_each_history(path):
    radii = [radius_after(rows, [0, 0]) for rows in ([], np.column_stack([*HISTORY.values()]))]
    assert radii[0] != radii[1]
    for history, radius in zip(("none", HISTORY), radii, strict=True):
        result = explain(path, CHOICE, [0, 0], history=history, **QUICK)
        assert result.radius == radius and check(result, path, CHOICE).status == "accepted"
    assert result.certificate["policies"][0]["history"] == HISTORY
    assert check(result, path, CHOICE, retrained=True).status == "accepted"


def test_bounds_use_the_memory_after_the_history(path):
    result = explain(path, CHOICE, [0.1, 0.1], tolerance={"x": 1, "y": 1}, history=HISTORY)
    assert check(result, path, CHOICE).status == "accepted"
    other = explain(path, CHOICE, [0.1, 0.1], tolerance={"x": 1, "y": 1}, history="none")
    assert result.status == "proved" and result.certificate["claim"] != other.certificate["claim"]


@pytest.mark.parametrize(
    "change",
    [
        lambda identity: identity["history"]["x"].__setitem__(2, -2.0),
        lambda identity: identity.update(history={"x": [], "y": []}),
        lambda identity: identity.update(history={"x": [0.0]}),
        lambda identity: identity.update(history={}),
        lambda identity: identity.pop("history"),
    ],
)
def test_a_changed_history_is_rejected(path, change):
    certificate = copy.deepcopy(explain(path, CHOICE, [0, 0], history=HISTORY, **QUICK).certificate)
    change(certificate["policies"][0])
    assert check(certificate, path, CHOICE).status == "rejected"


def test_a_history_cannot_be_added_for_a_policy_without_memory():
    module = Passed().head.__class__(2, 3)
    certificate = explain(module, CHOICE, [0, 0], history="none", **QUICK).certificate
    certificate["policies"][0]["history"] = HISTORY
    assert check(certificate, module, CHOICE).status == "rejected"
    with pytest.raises(InputError, match="has none"):
        explain(module, CHOICE, [0, 0], history=HISTORY)


def test_why_and_attribute_take_a_history(path):
    scores = Passed("lstm", 3).along([*np.column_stack([*HISTORY.values()]), [0, 0]])[-1]
    result = why(path, CHOICE, [0, 0], history=HISTORY)
    assert result.action == scores.argmax() and check(result, path, CHOICE).status == "accepted"
    assert attribute(path, CHOICE, [0, 0], history=HISTORY).action == scores.argmax()
    with pytest.raises(InputError, match="--background FILE"):
        attribute(path, CHOICE, [0, 0], history=HISTORY, background="visited")


def test_a_checkpoint_is_for_one_history(path, tmp_path):
    explain(path, CHOICE, [0, 0], history="none", checkpoint=tmp_path / "work", **QUICK)
    with pytest.raises(InputError, match="another history"):
        explain(path, CHOICE, [0, 0], history=HISTORY, checkpoint=tmp_path / "work", **QUICK)


WALK = Domain(FACTORS, actions=3, dynamics=lambda state, action: state, initial={"x": 0, "y": 0})
ALWAYS = {"name": "p", "always": "action != 0"}
REFUSED = {
    "explain": (lambda path: explain(path, CHOICE, [0, 0]), "--history LOG"),
    "why": (lambda path: why(path, CHOICE, [0, 0]), "--history LOG"),
    "attribute": (lambda path: attribute(path, CHOICE, [0, 0]), "--history LOG"),
    "two episodes": (lambda path: why(path, CHOICE, [0, 0], history=HISTORY | {"episode": [0, 0, 1]}), "2 episodes"),
    "an end": (lambda path: why(path, CHOICE, [0, 0], history=HISTORY | {"done": [0, 0, 1]}), "has ended"),
    "valid states": (lambda path: prove(path, CHOICE, [ALWAYS]), r"\[plant\]"),
    "reachable states": (lambda path: prove(path, WALK, [ALWAYS | {"over": "reachable"}]), "simulate"),
    "tube": (lambda path: tube(path, WALK, [0, 0]), "has memory"),
    "audit": (lambda path: audit(path, CHOICE), "--states LOG"),
    "diff": (lambda path: diff(path, path, CHOICE), "--states LOG"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_memory_rules_out_is_refused_with_a_remedy(path, name):
    ask, words = REFUSED[name]
    with pytest.raises(InputError, match=words):
        ask(path)


@pytest.mark.parametrize(
    ("columns", "found"),
    [
        ({"episode": ["a", "b", "a", "b"]}, [[0, 2], [1, 3]]),
        ({"step": [0, 1, 2, 0]}, [[0, 1, 2], [3]]),
        ({"done": [1, 0, 1, 0]}, [[0], [1, 2], [3]]),
        ({"episode": [0, 0, 1, 1], "step": [2, 1, 1, 2]}, [[1, 0], [2, 3]]),
        ({"episode": [0, 0, 1, 1], "step": [0, 1, 2, 3]}, [[0, 1], [2, 3]]),
        ({}, "`episode`.*`step`.*`done`"),
        ({"episode": [0, 0, "", 1]}, "`episode`.*`step`.*`done`"),
        ({"step": [0, 2, 4, 6]}, "row 2.*not the step after"),
        ({"step": [0, 0, 1, 1]}, "not the step after"),
        ({"episode": [0, 0, 1, 1], "step": [0, 1, 7, 8]}, "row 3.*missing"),
        ({"episode": [0, 0, 0, 0], "done": [0, 1, 0, 0]}, "row 3.*had ended"),
        ({"episode": [0, 0, 0, 0], "done": [0, 0, 1, None]}, [[0, 1, 2, 3]]),
        ({"episode": [0, 0, 1, 1], "step": [0, 1, 1, 2]}, "row 3.*missing"),
        ({"episode": [0, 0, 1, 1], "step": [0, "", 0, 1]}, "`step` has gaps"),
        ({"episode": [0, 0, 1, 1], "t": [0, 0.1, 0, 0.1]}, [[0, 1], [2, 3]]),
        ({"episode": [0, 0, 1, 1], "t": [0, 0.1, 0.1, 0]}, "`t` .* does not rise"),
        ({"step": [0, 1, 2, 3], "done": ["", 1, "", 1]}, [[0, 1], [2, 3]]),
        ({"step": [0, 1, 2, 3], "done": ["no", "yes", "no", "yes"]}, "`done` cannot be read"),
        ({"step": [0, 1, 2, 3], "episode_start": [1, 0, 1, 0]}, "`episode_start` is not read"),
        ({"env_id": [0, 1, 0, 1], "done": [0, 0, 1, 1]}, "`env_id` is not read"),
    ],
)
def test_episodes_are_told_apart_or_refused(columns, found):
    log = read_log({"x": [0] * 4, "y": [0] * 4} | columns, CHOICE.space)
    if isinstance(found, str):
        with pytest.raises(InputError, match=found):
            log.whole_episodes()
    else:
        assert [rows.tolist() for rows in log.whole_episodes()] == found


@pytest.mark.parametrize("steps", [2, 5])
def test_a_replay_buffer_that_overwrote_its_first_steps_is_refused(steps):
    from gymnasium import spaces
    from stable_baselines3.common.buffers import ReplayBuffer

    buffer, zeros = ReplayBuffer(3, spaces.Box(-2, 2, (2,)), spaces.Discrete(3), "cpu"), np.zeros((1, 2))
    for _ in range(steps):
        buffer.add(zeros, zeros, zeros[:, 0], zeros[:, 0], zeros[:, 0], [{}])
    with pytest.raises(InputError, match="lack its first steps") if steps > 3 else contextlib.nullcontext():
        assert len(read_log(buffer, CHOICE.space).whole_episodes()[0]) == steps


def test_simulate_starts_each_episode_afresh(path):
    plant = {"initial": {"x": [0.5, 0.5], "y": [0, 0]}, "next": {"x": "x", "y": "y + 0.25"}}
    controls = Passed("lstm", 3).along([[0.5, 0.25 * step] for step in range(6)])[:, 0]
    limit = np.sort(controls)[-2:].mean()
    spec = [{"name": "p", "always": f"a < {limit}", "over": "reachable", "within": 5}]
    (found,) = simulate(path, Domain(FACTORS, controls=["a", "b", "c"], plant=plant), spec=spec, episodes=3).properties
    assert (found.failures, found.step) == (3, controls.argmax())
