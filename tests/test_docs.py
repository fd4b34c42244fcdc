"""The README and the docs: their Python runs, their links lead somewhere, and the references are current."""

import re
import runpy
import sys
from pathlib import Path

import griffe
import pytest
from surface.listing import api_entries

import swath

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
WRITTEN = [*(page for page in PAGES if page.name != "api.md"), *sorted(ROOT.glob("examples/*.py"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def examples(page):
    """Padded with empty lines, so that a traceback gives the page's own line numbers."""
    text = page.read_text(encoding="utf-8")
    blocks = [each for each in FENCED.finditer(text) if each[1] == "python" and not each[2].startswith("# not run")]
    return ["\n" * text.count("\n", 0, block.start(2)) + block[2] for block in blocks]


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    entries = api_entries() if page.name == "api.md" else ()
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings} | set(entries)


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors(target))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    namespace = {"__name__": "__main__"}
    for source in examples(page):
        exec(compile(source, str(page), "exec"), namespace)


@pytest.mark.parametrize("path", WRITTEN, ids=lambda path: path.name)
def test_pages_and_examples_name_only_what_is_public(path):
    text = path.read_text(encoding="utf-8")
    assert set(re.findall(r"(?<![\w/])swath\.(\w+)", text)) - {*swath.__all__, "__all__", "__version__"} == set()
    assert not re.findall(r"^ *from swath\b", text, re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\(([^)\s:]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_config_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/config_reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["render"](), "run scripts/config_reference.py"


def test_the_api_reference_has_every_public_name():
    linked = re.findall(r"\[`(swath\.\w+)`\]", (ROOT / "docs/api.md").read_text(encoding="utf-8"))
    assert {f"swath.{name}" for name in swath.__all__} - {*api_entries(), *linked} == set()


def test_every_member_that_the_api_reference_lists_can_be_shown():
    """MkDocs leaves out one that it cannot find, such as an attribute that is only set in a tuple, and says nothing."""
    package = griffe.load("swath", search_paths=[ROOT / "src"])
    for path, options in api_entries().items():
        for member in options.get("members", ()):
            thing = package[path.removeprefix("swath.")]
            assert member in (
                thing.inherited_members if member in options.get("inherited_members", ()) else thing.members
            )
