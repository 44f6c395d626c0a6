"""What the reports say."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import stache_verify as sv
from stache_verify import Domain, Factor
from stache_verify.report.figures.palette import COLOURS
from stache_verify.report.page import page
from stache_verify.results.status import Status
from tests.report.support import NAMES, ODD, figure, parsed, text_of, written

SMALL = 600_000  # characters


def texts(element, path):
    return [text_of(found) for found in element.iterfind(path)]


@pytest.mark.parametrize("name", NAMES)
def test_verdict_and_assumptions_come_first_and_nothing_is_fetched(results, name):
    result = results(name)
    root = parsed(result)
    header = root.find("article")[0]
    assert header.find("div/h1") is not None
    assert texts(header, "div[@class='assumed']/ul/li") == list(result.assumptions)
    assert not {key for element in root.iter() for key in element.attrib} & {"src", "style"}
    ids = [element.get("id") for element in root.iterfind(".//*[@id]")]
    assert len(set(ids)) == len(ids)
    assert {element.get("href") for element in root.iterfind(".//*[@href]")} <= {f"#{own}" for own in ids}
    assert "default-src 'none'" in (whole := page(result))
    assert "<script" not in whole


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("taxi", "✓ proved"),
        ("unknown", "? unknown"),
        ("odd attribution", "not certified"),
        ("lake proof", "✗ violated"),
        ("odd reals", "? unknown"),
        ("taxi audit", "audited"),
        ("lake log", "✗ mismatch"),
        ("taxi diff", "≠ changed"),
        ("odd diff", "✗ failed"),
    ],
)
def test_the_verdict_is_a_word_and_a_symbol(results, name, verdict):
    assert texts(parsed(results(name)), "article/header/div/span") == [verdict]


def test_users_names_are_text(results):
    root = parsed(results("odd explanation"))
    assert f"{ODD} 0" in texts(root, ".//li")  # a factor
    assert f"kind {ODD}" in texts(root, ".//li")  # a label
    assert ODD in texts(root, ".//dd")  # an action
    assert {ODD, "$x_\\x01$"} <= set(texts(root, ".//svg//text"))
    assert ODD in texts(parsed(results("odd proof")), ".//td/b")  # a property


def test_each_counterfactual_has_what_changed_marked(results):
    result = results("taxi")
    changes = [
        f"{was} → {found.state[name]}"
        for found in result.counterfactuals
        for name, was in result.state.items()
        if was != found.state[name]
    ]
    assert texts(parsed(result), ".//mark") == changes != []


def test_an_unknown_result_claims_only_its_bounds(results):
    result = results("unknown")
    text = text_of(parsed(result))
    assert f"at least {result.radius_at_least}" in text
    assert result.reason in text
    assert "Incomplete" in text
    assert "proved" not in text
    assert "outside the region" not in text


def test_an_attribution_that_was_cut_short_has_no_bars(results):
    root = parsed(replace(results("odd attribution"), values={}, full_value=None, reason="the time ran out"))
    assert "The time ran out." in text_of(root)
    assert root.find(".//svg") is None


def test_attribution_bars_go_the_way_of_their_sign(results):
    result = replace(results("odd attribution"), values={ODD: 3.0, "kind": -1.0, "day": 0.0})
    assert {"+3.000", "-1.000", "+0.000"} <= set(written(result, "attribution"))
    (axes,) = figure(result, "attribution").axes
    assert [(bar.get_x(), bar.get_width()) for bar in axes.patches] == [(0, 3), (0, -1), (0, 0)]
    assert axes.get_xlim() == (-1, 3)


def test_a_vacuous_proof_says_so_in_its_headline(results):
    assert "1 holds only vacuously" in texts(parsed(results("lake proof")), ".//h1")[0]


def test_nothing_is_rounded_up_to_proved(results):
    text = text_of(parsed(results("odd reals")))
    assert "99.9999% proved" in text
    assert "0.25 to 0.5" in text
    assert {"0.25000001", "0.74999999"} <= set(texts(parsed(results("odd tolerance")), ".//td"))


def test_a_tube_points_out_its_weakest_step_however_long(results):
    tube = results("odd tube")
    strong = replace(tube.steps[0], radius=9)
    long = replace(tube, steps=(strong,) * 7_000 + (tube.steps[0],) + (strong,) * 3_000, weakest=7_000)
    assert "▼ 7000" in texts(parsed(long), ".//mark")
    assert f"▼ {tube.steps[0].radius}" in written(long, "radius")
    assert len(page(long)) < SMALL


def test_an_audits_histogram_loses_no_state(results):
    audit = replace(results("taxi audit"), radius_histogram={**dict.fromkeys(range(1, 1001), 1), None: 5}, undecided=7)
    assert sum(bar.get_width() for bar in figure(audit, "histogram").axes[0].patches) == 1012


def test_a_violation_among_many_properties_is_listed(results):
    proof = results("lake proof")
    safe, noisy, _ = proof.properties
    many = replace(
        proof,
        properties=(safe,) * 9_999 + (noisy,),
        context=replace(proof.context, spec=proof.context.spec[:1] * 10_000),
    )
    assert texts(parsed(many), ".//td")[:2] == ["10000", "✗ violated"]
    assert len(page(many)) < SMALL


def test_an_unfinished_diff_is_not_called_the_same(results):
    unfinished = {"changed": None, "changed_at_least": 0, "changes": (), "witness": None, "reason": "the time ran out"}
    header = parsed(replace(results("taxi diff"), status=Status.UNKNOWN, **unfinished)).find("article/header")
    assert texts(header, "div/span") == ["? unknown"]
    assert "the comparison is unfinished" in text_of(header)


def test_a_region_of_a_million_states_makes_a_small_page():
    domain = Domain([Factor.numerical(name, 0, 1200) for name in "xy"], actions=2)
    result = sv.explain(lambda o: int(o[0] > 0), domain, [0, 0], engine="bfs", cross_check=False)
    states = np.indices((1200, 1200)).reshape(2, -1).T
    ranks = domain.space.rank(states[np.random.default_rng(0).random(len(states)) < 0.7])
    members = replace(result.region.members, ranks=ranks)
    result = replace(result, region=replace(result.region, size=len(ranks), members=members))
    assert len(ranks) > 10**6
    assert "A square holds 34 values of x by 34 values of y" in text_of(parsed(result))
    assert len(page(result)) < SMALL


def test_512_factors_and_10000_counterfactuals_make_a_small_page():
    domain = Domain([Factor.numerical(f"f{i}", 0, 1) for i in range(512)], actions=2)
    policy = sv.batched(lambda o: (o[:, 2:].sum(axis=1) > 0).astype(int))
    result = sv.explain(policy, domain, [0] * 512, engine="bfs", cross_check=False, freeze=domain.space.names[4:])
    many = {"counterfactuals": result.counterfactuals * 5_000, "counterfactual_count": 10_000}
    result = replace(result, freeze=(), context=replace(result.context, flips=result.context.flips * 128), **many)
    assert len(parsed(result).findall(".//option")) == 66
    assert len(page(result)) < SMALL


def test_separate_runs_write_the_same_bytes(tmp_path):
    np.save(tmp_path / "table.npy", np.random.default_rng(0).random((16, 4)))
    script = "import sys, stache_verify as sv; sv.explain('table.npy', 'FrozenLake-v1', '0,1').save_report(sys.argv[1])"
    for seed in "12":
        subprocess.run([sys.executable, "-c", script, seed], cwd=tmp_path, env={"PYTHONHASHSEED": seed}, check=True)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()


def test_no_two_roles_share_a_light_colour():
    assert len({light for light, _ in COLOURS.values()}) == len(COLOURS)
