import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stache_verify.runtime.errors import InputError
from stache_verify.space.factor import Factor, action_factor
from stache_verify.space.space import Space
from stache_verify.space.typed import parse_state
from stache_verify.tables.logs import NO_ACTION, read_log

SPACE = Space(
    [Factor.numerical("x", -1, 1, 0.1), Factor.numerical("gear", 1, 3), Factor.categorical("leg", ["up", "down"])],
    "not (leg == 'down' and x > 0.5)",
)
ACTION = action_factor(["idle", "fire"])
VALUES = [[0.26, 1, 0], [-0.5, 3, 1], [0.26, 2, 1]]
RECORDS = [
    {"x": 0.26, "gear": 1, "leg": "up", "action": "fire"},
    {"Leg": "DOWN", "X": -0.5, "gear": "3", "action": 0, "note": {"a": 1}},
    {"x": 0.26, "gear": 2.0, "leg": 1, "ACTION": [1]},
]
TABLE = np.column_stack([VALUES, [1, 0, 1]])
CLEAN = "x,gear,leg,action\n0.26,1,up,fire\n-0.5,3,down,idle\n0.26,2,down,fire\n"


def read(tmp_path, content, space=SPACE, **options):
    path = tmp_path / "log"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_log(path, space, ACTION, **options)


def assert_is_the_log(log):
    assert log.values.tolist() == VALUES
    assert log.states.tolist() == [[13, 0, 0], [5, 2, 1], [13, 1, 1]]
    assert log.actions.tolist() == [1, 0, 1]
    assert not log.outside.any()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "Flight 7\n\n" + CLEAN,
        CLEAN.partition("\n")[2],
        ',Action,LEG,note, Gear ,X\n0,FIRE,Up,"a, b",1,0.26\n1,0,1,,3,-.5\n2,1.0,down,c,2.0,2.6e-1\n',
        ",0,1,2,3\n0,0.26,1,0,1\n1,-0.5,3,1,0\n2,0.26,2,1,1\n",
        "# x gear leg action\n2.6e-01 1.0e+00 0.0e+00 1.0e+00\n-0.5 3 1 0\n0.26 2 1 1\n",
        "x;gear;leg;action\n0,26;1,0;0,0;1,0\n-0,5;3,0;1,0;0,0\n0,26;2,0;1,0;1,0\n",
        "\n".join(map(json.dumps, RECORDS)),
        "\n\n".join(json.dumps(record, indent=1) for record in RECORDS),
        json.dumps(RECORDS, indent=2),
        json.dumps(TABLE.tolist()),
        "\n".join(map(json.dumps, TABLE.tolist())),
        "\n".join(json.dumps({"obs": row[:3], "action": row[3]}) for row in TABLE.tolist()),
        "\n".join(
            json.dumps({"state": dict(list(r.items())[:3]), "action": a})
            for r, a in zip(RECORDS, [1, 0, 1], strict=True)
        ),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    assert_is_the_log(read(tmp_path, content))


def test_arrays_and_objects(tmp_path):
    columns = {"ACTION": ["fire", "idle", "fire"], "leg": ["up", "down", "down"], "gear": [1, 3, 2], "x": TABLE[:, 0]}
    named = np.rec.fromarrays(list(columns.values()), names=list(columns))
    for source in (TABLE, TABLE[:, None], TABLE.tolist(), RECORDS, iter(RECORDS), columns, named):
        assert_is_the_log(read_log(source, SPACE, ACTION))
    for array in (TABLE, named):
        np.save(tmp_path / "log.npy", array)
        assert_is_the_log(read_log(tmp_path / "log.npy", SPACE, ACTION))
    assert read_log(TABLE[:, :3], SPACE).actions is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "\nfast,1,up,idle\n", "line 6: x is 'fast', not a number"),
        (CLEAN + "0,,up,idle\n", "line 5: gear is missing"),
        (CLEAN + "nan,1,up,idle\n", "line 5: x is nan"),
        (CLEAN + "0,1,upp,idle\n", "line 5: leg has no value 'upp'. Did you mean 'up'"),
        (CLEAN + "0,1,up,2\n", "line 5: action has no value '2'"),
        (CLEAN + "0,1", "line 5: leg is missing"),
        (CLEAN.replace("gear", "speed"), "no column for gear; it has x, speed, leg, action"),
        ("x,gear,leg,x\n0,1,up,0\n", "two columns named x"),
        ("0,1\n0,2\n", "2 columns without names"),
        ("0,0,1,0\n1,0,1,0\n2,0,1,1\n", "may be x or a row number"),
        ("x,gear,leg\n", "no rows"),
        ("", "no rows"),
        ('{"x": 0, "gear": 1, "leg": 0}\n{"x": 0, "gear": 1\n{"x": 0}\n', "line 2: this is not valid JSON"),
        ('{"x": 0, "gear": 1, "leg": 0}\n\n{"x": 0, "leg": 0}\n', "line 3 has no column for gear"),
        ('{"x": null, "gear": 1, "leg": 0}\n', "line 1: x is missing"),
        ('{"x": [1, 2], "gear": 1, "leg": 0}\n', "line 1: x is .*not a number"),
        ('{"x": 1' + "0" * 400 + ', "gear": 1, "leg": 0}\n', "line 1: x is inf"),
        ('{"x": ' + "[" * 100_000, "not valid JSON"),
        (b"\x93NUMPY\x01\x00junk", "damaged"),
        (b"PK\x03\x04junk", "damaged"),
        (b"\x80\x04junk", "Save it as CSV"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_fault_is_reported_by_its_line(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_a_pickle_in_an_npy_is_not_loaded(tmp_path):
    np.save(tmp_path / "log.npy", np.array(RECORDS, object))
    with pytest.raises(InputError, match="Python objects"):
        read_log(tmp_path / "log.npy", SPACE)


def test_rows_outside_the_domain_are_marked_and_kept(tmp_path):
    rows = ["1,1,up", "1.04,1,up", "0,4,up", "0.7,1,down", "0.52,1,down", "0.48,1,down", "1.00000001,1,up"]
    log = read(tmp_path, "x,gear,leg\n\n" + "\n".join(rows))
    assert log.outside.tolist() == [False, True, True, True, True, False, False]
    assert log.lines.tolist() == [3, 4, 5, 6, 7, 8, 9]
    assert log.values[1, 0] == 1.04


def test_actions_may_be_empty_unnamed_or_passed_over(tmp_path):
    assert read(tmp_path, CLEAN + "0,1,up,\n").actions.tolist() == [1, 0, 1, NO_ACTION]
    assert read(tmp_path, CLEAN + "0,1,up,hover\n", with_actions=False).actions is None
    assert read(tmp_path, "x,gear,leg,action\n0,1,up,\n").actions is None
    assert read_log(TABLE, SPACE).actions.tolist() == [1, 0, 1]
    with pytest.raises(InputError, match="row 1: the action 'fire' is unknown"):
        read_log(RECORDS, SPACE)


def test_truth_values_and_listed_numbers(tmp_path):
    space = Space(
        [Factor.numerical("on", 0, 1), Factor.categorical("ace", [False, True]), Factor.categorical("n", [2, 5])]
    )
    log = read(tmp_path, "on,ace,n\nTrue,FALSE,5\nfalse,1,3\n", space)
    assert (log.values.tolist(), log.outside.tolist()) == ([[1, 0, 5], [0, 1, 3]], [False, True])


def test_lines_count_on_through_a_long_log(tmp_path):
    with pytest.raises(InputError, match="line 40,?005: gear"):
        read(tmp_path, CLEAN + "0,1,up,idle\n" * 40_000 + "0,top,up,idle\n")


@given(st.lists(st.tuples(st.integers(-1000, 500), st.integers(1, 3), st.integers(0, 1)), min_size=1, max_size=9))
def test_a_row_goes_to_the_grid_point_of_the_same_state_typed(rows):
    rows = [(x / 1000, gear, leg) for x, gear, leg in rows]
    assert read_log(rows, SPACE).states.tolist() == [parse_state(SPACE, row).tolist() for row in rows]


@pytest.mark.parametrize("x", [-0.95, -0.85, -0.35, 0.15, 0.35, 0.45])
def test_halfway_between_two_points_is_the_upper_one(x):
    assert read_log([[x, 1, 0]], SPACE).states[0].tolist() == parse_state(SPACE, [x, 1, 0]).tolist()
