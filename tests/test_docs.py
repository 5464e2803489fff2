"""The manual's examples hold, the names and links in it exist, and its reference is that of today's code."""

import ast
import functools
import re
import runpy
import shlex
from pathlib import Path

import pytest

import reco
from reco.cli.parser import parser
from reco.family import FAMILIES

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
REFERENCE = ROOT / "docs" / "reference.md"
PAGES = {path: path.read_text(encoding="utf-8") for path in (README, *sorted((ROOT / "docs").glob("*.md")))}
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def code_blocks(page, language):
    return [code for named, code in CODE_BLOCK.findall(PAGES[page]) if named == language]


def prose(page):
    return CODE_BLOCK.sub("", PAGES[page])


def links(page):
    """Each link within the repository, as a file and an anchor."""
    for path, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]+))?\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if code_blocks(page, "python")], ids=lambda page: page.stem)
def test_a_pages_examples_give_what_they_assert(page, tmp_path, monkeypatch):
    examples = code_blocks(page, "python")
    assert any(isinstance(statement, ast.Assert) for statement in ast.parse(examples[0]).body), "assert the example's result"

    monkeypatch.setattr("reco.family.FAMILIES", dict(FAMILIES))  # an example registers a family
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "examples.py"  # kernels need a source file
    script.write_text("\n".join(examples), encoding="utf-8")
    runpy.run_path(str(script))


def test_the_commands_of_the_examples_parse():
    lines = [line for page in PAGES for block in code_blocks(page, "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("reco ")]
    assert len(commands) > 5
    for command in commands:
        assert parser().parse_args(command[1:]).command == command[1]


def test_the_names_in_the_prose_exist(chain, finished):
    objects = {"reco": reco, "rk": reco.kernels, "chain": chain, "run": finished}
    names = {name for page in PAGES if page != REFERENCE for name in re.findall(r"`(\w+(?:\.\w+)+)", prose(page))}
    paths = [name.split(".") for name in sorted(names) if name.split(".")[0] in objects]
    assert len(paths) > 100
    for first, *rest in paths:
        functools.reduce(getattr, rest, objects[first])


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for target, anchor in links(page):
            assert target.exists(), f"{page.name} links to {target}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {target.name}#{anchor}"


def test_the_readme_lists_every_page():
    assert set(PAGES) - {target for target, _ in links(README)} == {README}


def test_the_reference_is_up_to_date():
    generated = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["reference"]()
    assert generated == PAGES[REFERENCE], "run: python docs/make_reference.py"
