"""No output replaces an input, whichever command, flag or spelling names it."""

import shlex
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from stache_verify import InputError, explain, prove
from stache_verify.cli.main import run

FACTOR = 'actions = ["a", "b"]\n[[factor]]\nname = "x"\ntype = "numerical"\nlow = 0\nhigh = 3\n'
ON = "net.onnx --domain d.toml"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "its_helper", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    Path("d.toml").write_text(FACTOR)
    Path("s.toml").write_text('[[property]]\nname = "p"\nalways = "x >= 0"\n')
    Path("its_helper.py").write_text("LIMIT = 1\n")
    Path("p.PY").write_text("from its_helper import LIMIT\npolicy = lambda seen: int(seen[0] > LIMIT)\n")
    Path("log.csv").write_text("x\n1\n")
    Path("link.svg").symlink_to("d.toml")
    Path("twin").hardlink_to("s.toml")
    Path("certificates").mkdir()
    Path("certificates/c.json").write_text("{}")
    ports = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, n])] for name, n in (("x", 1), ("y", 2)))
    weights = [numpy_helper.from_array(np.float32([[1, -1]]), "w")]
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "g", *ports, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    onnx.save(model, "net.onnx", save_as_external_data=True, location="net.onnx.data", size_threshold=0)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.mark.parametrize(
    "line",
    [
        f"explain {ON} --state 1 -o net.onnx.data",
        f"explain {ON} --state 1 --smtlib certificates/../net.onnx",
        f"why {ON} --state 1 --figure link.svg",
        f"why {ON} --state 1 --checkpoint work -o ./work",
        f"prove {ON} --spec s.toml --junit twin",
        f"prove {ON} --spec s.toml --states log.csv --report log.csv",
        f"prove {ON} --spec s.toml -o out --report certificates/../out",
        f"audit {ON} --states log.csv --csv net.onnx.data",
        f"attribute {ON} --state 1 --background log.csv --report log.csv",
        f"tube {ON} --state 1 --report net.onnx.data",
        f"simulate {ON} --spec s.toml --junit s.toml",
        f"diff p.PY:policy {ON} -o p.PY",
        f"diff p.PY:policy {ON} -o its_helper.py",
        "check certificates --policy net.onnx --junit certificates/c.json",
        "check certificates/c.json --policy net.onnx --junit net.onnx.data",
        "init net.onnx --force -o net.onnx.data",
    ],
)
def test_a_command_refuses_and_changes_nothing(line, capfd):
    before = contents()
    assert run(shlex.split(line)) == 2
    assert "already an input" in capfd.readouterr().err
    assert contents() == before


def test_an_earlier_output_in_an_input_folder_may_be_replaced():
    assert run(shlex.split(f"explain {ON} --state 1 -o certificates/c.json")) == 0
    for _ in range(2):
        assert run(shlex.split("check certificates --policy net.onnx --junit certificates/j.xml")) == 0


def test_python_refuses_too():
    result = prove("net.onnx", "d.toml", "s.toml", checkpoint="work")
    before = contents()
    for save, path in {
        result.save_certificate: "net.onnx.data",
        result.save_report: "work",
        result.save_junit: "twin",
        result.save_figure: "link.svg",
        lambda path: explain("net.onnx", "d.toml", [1], smtlib=path): "d.toml",
    }.items():
        with pytest.raises(InputError, match="already an input"):
            save(path)
    assert contents() == before


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs a device that is always full")
def test_a_query_that_cannot_be_written_does_not_cost_the_certificate():
    assert run(shlex.split(f"explain {ON} --state 1 --smtlib /dev/full -o c.json")) == 2
    assert run(shlex.split("check c.json --policy net.onnx")) == 0
