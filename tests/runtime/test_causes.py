import zipfile

import numpy as np
import pytest

from stache_verify import Domain, Factor, InputError, batched, explain, load_policy, prove, tube

LINE = Domain([Factor.numerical("x", 0, 999)], actions=2)
ALWAYS = [{"name": "p", "always": "action == 0"}]


@pytest.mark.parametrize("mark", [batched, lambda policy: policy])
def test_a_policy_that_raises_names_the_state(mark):
    def policy(seen):
        if (seen == 123).any():
            raise KeyError("no such row")
        return 0 * seen[..., 0].astype(int)

    with pytest.raises(InputError, match="At x=123: The policy raised KeyError"):
        prove(mark(policy), LINE, ALWAYS)


def test_a_fault_of_the_batch_is_not_blamed_on_a_state():
    with pytest.raises(InputError, match="does not raise on a state alone"):
        prove(batched(lambda seen: np.array([int(seen.item() < 0)])), LINE, ALWAYS)


def test_a_tie_that_a_batch_rounds_otherwise_is_not_blamed_on_sampling():
    policy = batched(lambda seen: seen[:, 0] >= 700 if len(seen) > 1 else seen[:, 0] > 700)
    with pytest.raises(InputError, match=r"At x=700 .* in a batch than alone.* tie"):
        prove(policy, LINE, ALWAYS)


def test_a_model_is_not_taken_for_damaged_statistics(tmp_path):
    with zipfile.ZipFile(tmp_path / "s.pkl", "w") as model:
        model.writestr("data", "{}")
    with pytest.raises(InputError, match="looks like a saved model"):
        load_policy(lambda _: 0, vecnormalize=tmp_path / "s.pkl")


def test_a_domain_without_a_name_is_just_the_domain():
    with pytest.raises(InputError, match="the domain has none"):
        tube(lambda _: 0, LINE, "0")
    with pytest.raises(InputError, match="The domain has no encoding"):
        explain(lambda _: 0, LINE, "0", encoding="pixels")
