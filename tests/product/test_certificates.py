"""The examples in certificates/ are files of a release: they must be accepted, unchanged, for ever."""

import json
from pathlib import Path

import jsonschema
import pytest

from stache_verify import check

FOLDER = Path(__file__).resolve().parents[2] / "certificates"
SCHEMA = jsonschema.Draft202012Validator(json.loads((FOLDER / "schema.json").read_text()))
POLICIES = json.loads((FOLDER / "examples/policies.json").read_text())


@pytest.mark.parametrize("name", POLICIES)
def test_an_example_fits_the_schema_and_is_accepted(name):
    path = FOLDER / "examples" / name
    SCHEMA.validate(json.loads(path.read_text()))
    verdict = check(path, tuple(str(FOLDER.parent / policy) for policy in POLICIES[name]))
    assert verdict.status == "accepted", verdict.reason


def test_there_is_an_example_of_each_kind():
    kinds = {json.loads((FOLDER / "examples" / name).read_text())["kind"] for name in POLICIES}
    assert kinds == set(SCHEMA.schema["properties"]["kind"]["enum"])


def fits(definition, value):
    return SCHEMA.evolve(schema={"$defs": SCHEMA.schema["$defs"], "$ref": f"#/$defs/{definition}"}).is_valid(value)


def test_the_schema_allows_hints_after_a_cells_slabs():
    assert fits("cut_cells", [["cut", [1, 2], [0, 3, 1, [0]], {"fold": [0, 0, 9, 9]}]])
    assert not fits("cut_cells", [["cut", [1, 2], [0, 3, 2, [0]]]])


def test_the_schema_lets_an_invariant_begin_after_some_steps_but_wants_its_pieces():
    lattice = {"centre": [0], "edges": [[1]], "stride": 1}
    proof = {"method": "invariant", "units": [1], "kept": 0, "lattice": lattice, "cells": "", "steps": 5}
    assert fits("plant_proof", proof | {"pieces": [["piece"]]})
    assert not fits("plant_proof", proof)


def test_the_schema_refuses_an_unknown_reason():
    certificate = json.loads((FOLDER / "examples/explain-queried.json").read_text())
    certificate["proof"]["cover"][-1] = ["trusted"]
    assert not SCHEMA.is_valid(certificate)
