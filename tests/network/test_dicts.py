"""Dict observations that bounds can read, from the domain's `shape` to the certificate."""

import json

import pytest
from gymnasium import spaces
from stable_baselines3 import DQN

from stache_verify import Domain, Factor, check, explain, prove
from stache_verify.runtime.errors import InputError
from tests.policies.support import box
from tests.policies.test_sb3 import make
from tests.worlds import eager_bounds

pytestmark = pytest.mark.filterwarnings("ignore")
FACTORS = [*(Factor.numerical(name, -1, 1, 0.125) for name in "xyz"), Factor.numerical("room", 0, 3, real=False)]
QUICK = {"cross_check": False, "attribution": False, "region": False}


@pytest.mark.parametrize(
    ("items", "room"), [(["x", "y", "room", "z"], 4), (["x", "cos(y)", "room", "z"], [1]), (["x", 2, "room", "z"], [1])]
)
def test_bounded_and_as_a_black_box_the_answer_is_the_same(items, room, tmp_path):
    """The policy joins its parts in another order than the domain lists them."""
    domain = Domain(FACTORS, items=items, shape={"pose": [2], "room": room, "goal": [1]}, actions=3)
    space = spaces.Dict(goal=box(1), pose=box(2), room=spaces.Discrete(4) if room == 4 else box(1))
    model, state = make(DQN, space, "MultiInputPolicy"), [0.5, 0, -1, 1]
    with eager_bounds():
        bounded = explain(model, domain, state, **QUICK)
    assert bounded.context.cells["bounded"]
    assert bounded.certificate["claim"] == explain(model, domain, state, black_box=True, **QUICK).certificate["claim"]
    (tmp_path / "c.json").write_text(json.dumps(bounded.certificate, sort_keys=True))
    assert check(tmp_path / "c.json", model).status == "accepted"
    if room != 4:
        near = "0.499 <= x <= 0.501 and 0 <= y <= 0.001 and z <= -0.999 and 1 <= room <= 1.001"
        claim = {"name": "p", "when": near, "always": f"action == {bounded.action}", "over": "reals"}
        assert prove(model, domain, [claim]).status == "proved"


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ({"pose": [2], "goal": [1]}, "hold 3 entries, and its vector has 4"),
        ({"pose": [3], "room": 3}, "'room' is an index below 3"),
        ({"x": 2, "rest": [3]}, r"write \[2\]"),
        ({"pose": [0], "rest": [4]}, "positive whole numbers"),
    ],
)
def test_parts_that_do_not_fit_are_refused(shape, words):
    with pytest.raises(InputError, match=words):
        Domain(FACTORS, shape=shape)
