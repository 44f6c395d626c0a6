"""`prove --states`: the rows of a log in each property's scope."""

from stache_verify import Domain, Factor, check, prove


def policy(x):
    return int(x[0] > 0.3)


def test_rows_are_counted_unrounded(caplog):
    domain = Domain([Factor.numerical("x", 0, 1, 0.25)], actions=["off", "on"])
    whens = {"all": "true", "above": "x > 0.25", "on": "action == 'on'", "none": "x >= 1"}
    spec = [{"name": name, "when": when, "always": "x >= 0"} for name, when in whens.items()]
    proof = prove(policy, domain, spec, states={"x": [0.2, 0.26, 0.35, 0.99, 1.5]})
    assert [verdict["log_rows_in_scope"] for verdict in proof.to_dict()["properties"]] == [4, 3, 2, 0]
    assert caplog.text.count("None of the log's 5 rows") == 1 and "'none'" in caplog.text
    assert check(proof.certificate, policy, domain=domain).status == "accepted"
    assert prove(policy, domain, spec[:1]).properties[0].log_rows_in_scope is None
