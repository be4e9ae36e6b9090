"""What the docs point at exists."""

import re

import pytest

from tests.kit import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    def is_broken(link):
        name, _, anchor = link.partition("#")
        target = page.parent / (name or page.name)
        return not target.exists() or (anchor and anchor not in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`.*?`", "", prose(page)))
    assert list(filter(is_broken, links)) == []


@each_page
def test_the_sources_that_a_page_names_exist(page):
    paths = re.findall(r"`((?:cores|soc|firmware|sw|tests|examples)/[\w/.-]*)`", prose(page))
    assert [path for path in paths if not (ROOT / path).exists()] == []
