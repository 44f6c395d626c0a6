"""A checkpoint loses only the records that are damaged."""

from stache_verify.runtime.journal import Journal, key_of


def test_records_after_a_damaged_one_are_kept(tmp_path):
    path, words = tmp_path / "work", [b"first", b"second", b"third", b"fourth"]
    journal = Journal(path, {})
    for word in words:
        journal.append(key_of(word), word)
    path.write_bytes(path.read_bytes().replace(b"second", b"broken")[:-2])
    Journal(path, {}).append(key_of(b"second"), b"again")
    journal = Journal(path, {})
    assert [journal.read(key_of(word)) for word in words] == [[b"first"], [b"again"], [b"third"], []]
