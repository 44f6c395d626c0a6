"""Reads the tables of the assessor's page."""

import re
import sys
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
KERNEL, PAGE = ROOT / "stache_verify/kernel", ROOT / "docs/internals/assessor.md"
IN_EVERY_CLAIM = 4  # the first so many parts


def table(first_heading):
    """The rows of a table, each as a list of its cells."""
    text = PAGE.read_text(encoding="utf-8")
    rows = text[text.index(f"\n| {first_heading} |") :].split("\n\n")[0].strip().splitlines()[2:]
    return [row.strip("| ").split(" | ") for row in rows]


def named_files(cell):
    """The files in a cell, which may name several in one folder as `folder/{a,b}.py`, or a whole folder."""
    files = set()
    for folder, names in re.findall(r"`([\w/]*/)?\{?([\w,]*)\}?(?:\.py)?`", cell):
        own = [KERNEL / f"{folder}{name}.py" for name in names.split(",")] if names else (KERNEL / folder).glob("*.py")
        files.update(own)
    return files


def with_packages(files):
    return files | {KERNEL / up / "__init__.py" for file in files for up in file.relative_to(KERNEL).parents}


def parts():
    """By name, each part's files and its stated lines."""
    return {name: (named_files(files), int(lines.replace(",", ""))) for name, _, files, lines in table("part")}


def claims():
    """For each claim, all its files and its stated lines."""
    known, found = parts(), {}
    for claim, further, lines in table("claim"):
        names = [*known][:IN_EVERY_CLAIM] + [name for name in further.split(", ") if "`" not in name]
        files = named_files(further).union(*(known[name][0] for name in names))
        found[claim] = with_packages(files), int(lines.replace(",", ""))
    return found


def lines_of(files):
    return sum(len(file.read_text(encoding="utf-8").splitlines()) for file in files)


def imported_with(files):
    """What a fresh copy of the kernel loads if these files are imported. Its folder must be on `sys.path`."""
    for file in files:
        import_module(".".join(file.relative_to(KERNEL.parent).with_suffix("").parts).removesuffix(".__init__"))
    return {Path(sys.modules.pop(name).__file__) for name in list(sys.modules) if name.split(".")[0] == "kernel"}
