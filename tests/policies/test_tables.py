import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify.policies.load import load_policy
from stache_verify.runtime.errors import InputError
from stache_verify.space.factor import action_factor
from stache_verify.tables.delimited import DelimitedTable
from tests.policies.support import WritesAFile, bound

Q = np.array([[0.5, -1.25, 0], [1, 1, 0.125], [-3, 1.234, 2000.5], [0, 0, 0], [1e-5, 0, -2], [7, 8.5, 8.5]])
BEST = [0, 0, 2, 0, 0, 1]
NAMES = ["left", "stay", "right"]


def text(separator=",", order=(0, 1, 2), index=None, quote=""):
    rows = [[f"{quote}{value}{quote}" for value in row] for row in Q[:, order].tolist()]
    return "".join(
        separator.join(row if index is None else [str(i + index), *row]) + "\n" for i, row in enumerate(rows)
    )


def savetxt(array, **options):
    np.savetxt(stream := io.StringIO(), array, **options)
    return stream.getvalue()


def from_text(content, folder, **options):
    (folder / "table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return bound(folder / "table.csv", **options)


SCORES = {
    "plain": text(),
    "spaces after commas": text(", "),
    "tabs": text("\t"),
    "aligned": text("   "),
    "spaces and decimal commas": text(" ").replace(".", ","),
    "german": "\ufeffLeft;Stay;Right\r\n" + text(";").replace(".", ",").replace("\n", "\r\n") + ";;\r\n\r\n",
    "thousands": text(";").replace(".", ",").replace("2000", "2.000"),
    "quoted decimal commas": text(quote='"').replace(".", ","),
    "quoted thousands": text().replace("2000.5", '"2,000.5"').replace("-", "\u2212"),
    "accounting": "```csv\n" + text().replace("-3.0", "(3.0)").replace("7", "\uff17") + "```",
    "utf-16": ("left\tstay\tright\n" + text("\t")).encode("utf-16"),
    "sep line": "sep=|\n" + text("|"),
    "titles": "Q table, run 7;;\nsaved today\n;;\nleft;stay;right\n" + text(";"),
    "title without a header": "My table\n\n" + text(),
    "trailing separators": "left,stay,right,\n" + text().replace("\n", ",\n"),
    "offset": ",,,\n,left,stay,right\n" + "".join(f",{line}\n" for line in text().split()),
    "another order": "RIGHT, left ,Stay\n" + text(order=(2, 0, 1)),
    "prefixed": "Q(right),Q_left,q stay\n" + text(order=(2, 0, 1)),
    "numbered": "a2,a0,a1\n" + text(order=(2, 0, 1)),
    "pandas": ",0,1,2\n" + text(index=0),
    "pandas without its index": "0,1,2\n" + text(),
    "pandas with names": ",stay,left,right\n" + text(order=(1, 0, 2), index=0),
    "pandas sorted": "state,left,stay,right\n" + "\n".join(text(index=0).split()[::-1]),
    "index without a header": text(index=0),
    "r": '"left" "stay" "right"\n' + text(" ", index=1),
    "factors": "Y,x,left,stay,right\n"
    + "\n".join([f"{'ab'[i % 2]},{i // 2},{r}" for i, r in enumerate(text().split())][::-1]),
    "savetxt": savetxt(Q, header="my Q table\ngamma = 0.9", footer="the end"),
    "savetxt with names": savetxt(Q[:, ::-1], header="right stay left", delimiter=","),
    "markdown": "| left | stay | right |\n|---|---|---|\n" + "".join(f"|{line}|\n" for line in text("|").split()),
}


@pytest.mark.parametrize("name", SCORES)
def test_scores_as_people_save_them(name, tmp_path):
    policy = from_text(SCORES[name], tmp_path)
    output = policy.evaluate(np.arange(6))
    assert np.array_equal(output.scores, Q) and output.actions.tolist() == BEST
    assert policy.identity() == bound(Q).identity()


@pytest.mark.parametrize(
    "content",
    [
        "0\n0\n2\n0\n0\n1",
        "0,0,2,0,0,1",
        "0 0\n2 0\n0 1",
        savetxt(BEST, header="policy"),
        "action\nleft\nLeft\nRIGHT\n0\nleft\nstay\n",
        "My policy\nbest move\nleft\nleft\nright\nleft\nleft\nstay\n",
        "action;\n0,0;\n0,0;\n2,0;\n0,0;\n0,0;\n1,0;\n",
        "0\n0\n0\n2\n0\n0\n1",
        ",0\n" + "".join(f"{i},{a}\n" for i, a in enumerate(BEST)),
        ",action\n" + "".join(f"{i},{NAMES[a]}\n" for i, a in enumerate(BEST)),
        "".join(f"{i};{NAMES[a]}\n" for i, a in enumerate(BEST)),
        "state,action,visits\n" + "".join(f"{i},{a},12\n" for i, a in enumerate(BEST)),
        "x,y,action\n" + "".join(f"{i // 2},{'ab'[i % 2]},{NAMES[a]}\n" for i, a in enumerate(BEST)),
    ],
)
def test_actions_as_people_save_them(content, tmp_path):
    policy = from_text(content, tmp_path)
    assert policy.evaluate(np.arange(6)).actions.tolist() == BEST
    assert policy.sha256 == bound(BEST).sha256


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "empty"),
        ("# nothing\n", "no rows"),
        (text() + "1,2,3\n", "7 rows, but the domain has 6"),
        (savetxt(Q.T), "transpose"),
        (text(order=(0, 1)), "2 columns of scores"),
        (text().replace("0.125", "oops"), "line 2: score 3 is 'oops'"),
        (text().replace(",0.125", ""), "line 2: score 3 is missing"),
        (text().replace("0.125", "0,125"), "line 2: there are 4 values"),
        (text().replace("0.125", '"0.125'), "line 2: a quote"),
        ("L,S,R\n" + text(), "'L', which is not an action"),
        ("left,left,right\n" + text(), "exactly one column"),
        ('"1,234",0,0\n' * 6, "line 1: '1,234' may have a decimal mark or a thousands separator"),
        ("state,action\n0,0\n1,0\n1,0\n3,0\n4,0\n5,0", "line 4: this is the state of line 3 again"),
        ("left\nleft\nrigth\nleft\nleft\nstay", "line 3: .*Did you mean 'right'"),
        (text().replace("-3.0", "#DIV/0!"), "line 3: score 1 is '#DIV/0!'"),
        ("left,stay,right,action\n" + text().replace("\n", ",left\n"), "line 4: the action is not the first"),
        ("0.5\n" * 6, "line 1: .*unknown action"),
        (b"\x00\x01\x02\x00\x00\x00binary", "line 1: .*unknown action"),
        pytest.param(bytes(range(256)) * 3, "not a text file", id="binary"),
        ("# R,S,L\n" + text(), "'R', which is not an action"),
    ],
)
def test_text_that_is_refused(content, words, tmp_path):
    with pytest.raises(InputError, match=words):
        from_text(content, tmp_path)


def test_an_index_that_may_be_scores_is_ambiguous(tmp_path):
    with pytest.raises(InputError, match="may number the states or hold scores"):
        from_text("0,1\n1,1\n2,0\n3,0\n4,1\n5,0", tmp_path, action=action_factor(2))


def test_numpy_files_and_live_arrays(tmp_path):
    np.save(tmp_path / "q.npy", np.asfortranarray(Q.astype(">f8")))
    np.savez_compressed(tmp_path / "q.npz", q=Q.reshape(3, 2, 3), gamma=0.9)
    live = Q.copy()
    policies = [bound(source) for source in (tmp_path / "q.npy", tmp_path / "q.npz", live, Q.tolist())]
    live[:] = 0
    assert len({policy.sha256 for policy in policies} | {load_policy(Q).sha256}) == 1
    assert all(policy.evaluate(np.arange(6)).actions.tolist() == BEST for policy in policies)
    names = np.array(NAMES)[BEST]
    same = (np.reshape(BEST, (3, 2)), np.array(BEST, float)[:, None], names, names.astype(object))
    assert {bound(source).sha256 for source in same} == {bound(BEST).sha256}
    assert bound(Q, mask=lambda rank: [rank > 0, 1, 1]).evaluate(np.arange(2)).actions.tolist() == [2, 0]


def test_numpy_files_that_are_refused(tmp_path):
    trap = WritesAFile(tmp_path / "written")
    np.save(tmp_path / "pickled.npy", np.array([trap]))
    np.savez(tmp_path / "two.npz", q=Q, visits=Q)
    np.save(tmp_path / "turned.npy", Q.reshape(2, 3, 3))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "turned.npy").read_bytes()[:-8])
    for name, words in (
        ("pickled.npy", "pickle"),
        ("two.npz", "visits"),
        ("turned.npy", r"\(3, 2\)"),
        ("cut.npy", "incomplete"),
    ):
        with pytest.raises(InputError, match=words):
            bound(tmp_path / name)
    assert not trap.path.exists()


def test_a_log_keeps_its_line_numbers():
    content = (
        'Run 7\ntime,x,note\n\n2026-01-01 10:00,1.5,"two\nlines, quoted"\n# restart\ntime,x,note\n2026-01-01 10:01,2\n'
    )
    sheet = DelimitedTable(content, "log", ["x"])
    ((_, x, note),) = sheet.blocks()
    assert (sheet.header, note.lines, note.cells) == (["time", "x", "note"], [4, 8], ["two\nlines, quoted", ""])
    assert x.numbers("x").tolist() == [1.5, 2]


def test_a_long_file_comes_in_blocks():
    sheet = DelimitedTable("a;b\n" + "".join(f"{i};{i},5\n" for i in range(20_000)), "log")
    blocks = list(sheet.blocks())
    numbers = np.concatenate([block[1].numbers("b") for block in blocks])
    assert len(blocks) > 1 and blocks[-1][0].lines[-1] == 20_001
    assert np.array_equal(numbers, np.arange(20_000) + 0.5)


def test_a_quoted_value_may_span_two_blocks_and_hold_what_looks_like_a_comment():
    sheet = DelimitedTable("a,b\n0,x\n" + '1,"two\n# lines"\n' * 5_000, "log")
    assert [cell for block in sheet.blocks() for cell in block[1].cells] == ["x"] + ["two\n# lines"] * 5_000


@settings(max_examples=100)
@given(
    st.integers(2, 4).flatmap(
        lambda n: st.lists(st.lists(st.floats(allow_nan=False), min_size=n, max_size=n), min_size=2, max_size=6)
    ),
    st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", "."), (" ", "."), (" , ", ".")]),
    st.sampled_from(["", "A title\n\n", "# a comment\n"]),
    st.booleans(),
)
def test_any_numbers_come_back(rows, marks, title, named):
    separator, decimal = marks
    lines = [["a", "b", "c", "d"][: len(rows[0])]] * named + [
        [repr(x).replace(".", decimal) for x in row] for row in rows
    ]
    saved = title + "\n".join(map(separator.join, lines))
    if (title, separator, len(rows[0]), named) == ("A title\n\n", " ", 3, False):
        with pytest.raises(InputError, match="header of 2 names"):  # its two words could as well be a faulty header
            DelimitedTable(saved, "table")
        return
    sheet = DelimitedTable(saved, "table")
    (columns,) = sheet.blocks()
    assert np.column_stack([column.numbers("it") for column in columns]).tolist() == rows


def test_a_comment_of_shortened_action_names_is_not_read_by_position(tmp_path):
    with pytest.raises(InputError, match="the column 'R', which is not an action"):
        from_text("# R S L\n" + text(" ", order=(2, 1, 0)), tmp_path)
    assert from_text("# my Q table\n" + text(" "), tmp_path).evaluate(np.arange(6)).actions.tolist() == BEST
