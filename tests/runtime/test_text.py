"""Bytes as text, whichever way an editor saved them."""

import hashlib

import pytest

from stache_verify.runtime.errors import InputError
from stache_verify.runtime.files import decode
from stache_verify.runtime.user_code import load_object

WIDE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
ROWS = "".join(f"{i * 0.37:.2f};{-i % 7}\n" for i in range(2000))
WESTERN = {
    "one value": "0\n",
    "one column": "x\n1\n",
    "one letter": "Höhe,x\n1,2\n3,4\n0.5,1\n2,2\n",
    "one sign": 'name = "tilt in °"\nmin = -1\n',
    "one letter far from the samples": ROWS[:3001] + "é" + ROWS[3001:],
    "declared": "# coding: cp1252\nname = 'Größe'\n",
}


@pytest.mark.parametrize("encoding", [*WIDE, "cp1252"])
@pytest.mark.parametrize("name", WESTERN)
def test_each_encoding_gives_the_same_text(name, encoding):
    assert decode(WESTERN[name].replace("\n", "\r\n").encode(encoding)) == WESTERN[name]


@pytest.mark.parametrize(
    "text", ["", "→,↓,→,↓\n↓,↓,→,↑\n", "左,右,上\n1,2,3\n", "0.5,\u22121.25,0\n1,1,0.125\n-3,1.5,2\n" * 2]
)
def test_utf_8_full_of_signs_is_not_taken_for_another_encoding(text):
    assert decode(text.encode()) == text


@pytest.mark.parametrize("encoding", [*WIDE, "cp1252"])
def test_a_python_file_has_the_hash_of_its_text_in_utf_8(encoding, tmp_path):
    source = "# Höhe in °\ndef act(state):\n    return int(state[0] > 0)\n"
    (tmp_path / "rule.py").write_bytes(source.replace("\n", "\r\n").encode(encoding))
    assert load_object(f"{tmp_path / 'rule.py'}:act", "policy").sha256 == hashlib.sha256(source.encode()).hexdigest()


def test_what_is_no_text_is_refused_by_its_name():
    with pytest.raises(InputError, match=r"a\.csv is not a text file"):
        decode(bytes(range(255)), "a.csv")
