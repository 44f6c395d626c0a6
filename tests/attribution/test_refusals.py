import numpy as np
import pytest

from stache_verify.domains.domain import Domain
from stache_verify.runtime.errors import InputError
from stache_verify.space.factor import Factor
from stache_verify.tasks.attribute import attribute

PLAIN = Domain([Factor.numerical("row", 0, 2), Factor.numerical("col", 0, 3)])
ENDLESS = Domain([Factor.numerical("x", 0, 1)], actions=2, dynamics=lambda s, a: (s, 1, False), initial="x == 0")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measure": "adc"}, "Did you mean 'acd'"),
        ({"on": "w"}, "no --on"),
        ({"source": None}, "no --source"),
        ({"baseline": 0}, "no --baseline"),
        ({"against": "up"}, "--measure cd"),
        ({"measure": "cd", "against": "sideways"}, "no value 'sideways'"),
        ({"domain": PLAIN, "measure": "cd", "against": 9}, "no action 9"),
        ({"discount": 1.5}, "from 0 to 1"),
        ({"discount": float("nan")}, "from 0 to 1"),
        ({"orders": 1}, "--orders is 1"),
        ({"exact_up_to": 40}, "from 0 to 20"),
        ({"seed": -1}, "--seed"),
        ({"state": None}, "needs a domain and a state"),
        ({"policy": None}, "describes a policy"),
        ({"policy": lambda o: 0}, "--indicator"),
        ({"policy": lambda o: 0, "indicator": True, "measure": "cd"}, "no runner-up"),
        ({"policy": lambda o: 0, "indicator": True, "domain": PLAIN}, "needs to know the actions"),
        ({"policy": lambda o: [0, 0, 0, -np.inf]}, "not finite"),
        ({"indicator": True, "on": "v"}, "Use it on Q"),
        ({"domain": PLAIN, "on": "v"}, "on V needs dynamics"),
        ({"domain": PLAIN, "source": "retrain"}, "retrain needs dynamics"),
        ({"domain": PLAIN, "background": "reachable"}, "needs dynamics"),
        ({"domain": PLAIN, "source": "conditional"}, "--background FILE"),
        ({"background": "vaild"}, "Did you mean 'valid'"),
        ({"background": "missing.csv"}, "does not exist"),
        ({"background": [[9, 9]]}, "No state of the log lies inside"),
        ({"background": [[0, 0]], "source": "resolve"}, "reachable or valid"),
        ({"state": "0,3", "source": "resolve"}, "terminal or cannot be reached"),
        ({"policy": None, "domain": "Minesweeper", "state": [3] * 16, "source": "retrain"}, "too large to retrain"),
        ({"groups": {"a": "row", "b": "row,col"}}, "in two groups"),
        ({"groups": {"a": "rwo"}}, "no factor 'rwo'"),
        ({"groups": {"a": []}}, "has no factors"),
        ({"groups": {"row": "col"}}, "name of a factor outside it"),
        ({"groups": {"a": "*", "b": "*"}}, "Two groups"),
        ({"groups": ["row"]}, "not a dict"),
    ],
)
def test_refusal(options, message):
    given = {"policy": lambda o: [1, 0, 0, 0], "domain": "GridWorld-1", "state": "0,0"} | options
    with pytest.raises(InputError, match=message):
        attribute(**given)


def test_values_that_never_settle_are_an_error(monkeypatch):
    monkeypatch.setattr("stache_verify.attribution.merging._MOST_SWEEPS", 5000)
    with pytest.raises(InputError, match="did not settle"):
        attribute(None, ENDLESS, [0], source="resolve", discount=1)
    assert attribute(None, ENDLESS, [0], source="resolve", measure="vanilla").full_value == pytest.approx(100)


def test_a_state_that_no_episode_reaches_can_be_weighed_among_the_valid_ones():
    result = attribute(None, ENDLESS, [1], source="resolve", measure="vanilla", background="valid", discount=0.5)
    assert (result.background_states, result.full_value) == (2, pytest.approx(2))
