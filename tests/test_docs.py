"""The manual's examples run, its links lead somewhere, and its reference is that of today's code."""

import re
import runpy
from pathlib import Path

import pytest

from reco.family import FAMILIES

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text(encoding="utf-8") for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}


@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in PAGES[page]], ids=lambda page: page.stem)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.setattr("reco.family.FAMILIES", dict(FAMILIES))  # an example registers a family
    monkeypatch.chdir(tmp_path)
    (script := tmp_path / "examples.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL)))
    assert "reco" in runpy.run_path(str(script))


def test_links_lead_to_files_and_the_readme_lists_every_page():
    links = {page: {(page.parent / link).resolve() for link in re.findall(r"\]\(([^):#]+)[#)]", PAGES[page])} for page in PAGES}
    assert [target for targets in links.values() for target in targets if not target.exists()] == []
    assert set(PAGES) - links[ROOT / "README.md"] == {ROOT / "README.md"}


def test_the_reference_is_up_to_date():
    generated = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["reference"]()
    assert generated == PAGES[ROOT / "docs" / "reference.md"], "run: python docs/make_reference.py"
