"""Whatever points into the manual leads somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
SOURCES = ("agent", "benchmarks", "conversation", "deploy", "examples", "fleet", "fleetwarden", "templates")


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]


def leads_somewhere(link, folder, page=None):
    path, _, anchor = link.partition("#")
    target = folder / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_and_anchor_exists(page):
    assert [link for link in links(page) if not leads_somewhere(link, page.parent, page)] == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) - linked == set()


def test_every_page_that_the_source_names_exists():
    files = [ROOT / ".env.example", *(file for folder in SOURCES for file in (ROOT / folder).rglob("*"))]
    texts = (file.read_text("utf-8", "ignore") for file in files if file.is_file() and file.suffix != ".pyc")
    named = {link for text in texts for link in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", text)}
    assert "docs/demand.md" in named
    assert [link for link in named if not leads_somewhere(link, ROOT)] == []
