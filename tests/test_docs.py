"""Runs the examples of each page, in order, in an empty folder.

A `python` block is run, a block opened with `file=NAME` is written to that file, and each `$ stache-verify` line of
a `console` block is run and must exit 0, or as its trailing `# exit N` says.
"""

import re
import shlex
import shutil
import sys
from importlib import import_module, resources
from pathlib import Path

import pytest

from stache_verify.cli.main import run
from stache_verify.runtime import limits

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
KERNEL = ROOT / "stache_verify/kernel"
BLOCK = re.compile(r"^```(\w+)(?: file=(\S+))?\n(.*?)^```", re.MULTILINE | re.DOTALL)


def page_name(page):
    return page.relative_to(ROOT).as_posix()


def examples(page):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [block for block in blocks if block[1] or block[0] in ("python", "console")]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=page_name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    shutil.copy(resources.files("stache_verify") / "data/taxi-dqn.zip", tmp_path)
    namespace = {"__name__": "example"}
    for language, name, text in examples(page):
        if name:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text, encoding="utf-8")
        elif language == "python":
            exec(compile(text, page.name, "exec"), namespace)
        else:
            for line in re.findall(r"^\$ stache-verify (.*)", text.replace("\\\n", " "), re.MULTILINE):
                expected = re.search(r"# exit (\d)", line)
                assert run(shlex.split(line, comments=True)) == (int(expected[1]) if expected else 0), line


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], file


def test_every_limit_is_stated():
    text = (ROOT / "docs/reference/limits.md").read_text(encoding="utf-8")
    stated = {name: value for name, value in vars(limits).items() if name.isupper() and name != "MEBIBYTE"}
    spelt = {
        name: f"{value // limits.MEBIBYTE:,} MiB" if name.endswith("BYTES") else f"{value:,}"
        for name, value in stated.items()
    }
    assert {name: value for name, value in spelt.items() if f"({value})" not in text} == {}


def assessor_table(first_heading):
    """The rows of a table on the assessor's page, each as a list of its cells."""
    text = (ROOT / "docs/internals/assessor.md").read_text(encoding="utf-8")
    table = text[text.index(f"\n| {first_heading} |") :].split("\n\n")[0]
    return [line.strip("| ").split(" | ") for line in table.strip().splitlines()[2:]]


def named_files(cell, folder=KERNEL):
    paths = [folder / name for name in re.findall(r"`(.*?)`", cell)]
    files = {file for path in paths for file in (path.rglob("*.py") if path.is_dir() else [path])}
    return {file for file in files if file.name != "__init__.py"}


def loaded_files(kinds, monkeypatch):
    """The files that a fresh copy of the kernel loads for these modules of `kinds/`."""
    monkeypatch.syspath_prepend(KERNEL.parent)
    for kind in kinds:
        import_module(f"kernel.kinds.{kind.stem}")
    names = [name for name in sys.modules if name.split(".")[0] == "kernel"]
    return {Path(sys.modules.pop(name).__file__) for name in names}


def roughly_the_lines_of(files):
    return pytest.approx(sum(len(file.read_text(encoding="utf-8").splitlines()) for file in files), rel=0.1, abs=50)


def test_the_assessor_is_told_each_claims_files_and_lines(monkeypatch):
    groups = {}
    for name, _, files, lines in assessor_table("group"):
        groups[name] = named_files(files)
        assert int(lines.replace(",", "")) == roughly_the_lines_of(groups[name]), name
    every_listed = set()
    for claim, starts, names, lines in assessor_table("claim"):
        kinds = named_files(starts, KERNEL / "kinds")
        listed, loaded = kinds.union(*(groups[name] for name in names.split(", "))), loaded_files(kinds, monkeypatch)
        assert listed == {file for file in loaded if file.name != "__init__.py"}, claim
        assert int(lines.replace(",", "")) == roughly_the_lines_of(loaded), claim
        every_listed |= listed
    assert every_listed == {file for file in KERNEL.rglob("*.py") if file.name != "__init__.py"}
