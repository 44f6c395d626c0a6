"""Runs the examples of each page, in order, in an empty folder.

A `python` block is run, a block opened with `file=NAME` is written to that file, and each `$ stache-verify` line of
a `console` block is run and must exit 0, or as its trailing `# exit N` says.
"""

import re
import shlex
import shutil
from importlib import resources
from pathlib import Path

import pytest

from stache_verify.cli.main import run
from stache_verify.runtime import limits

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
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
