"""The manual's links lead somewhere, and its lists of settings and actions are complete."""

import re
from collections import Counter
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from plaintree_service.audit.trail import Action
from plaintree_service.settings import Settings
from tests.cli.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def local_links(page):
    parts = [part for token in tokens(page) for part in token.children or ()]
    links = [urlsplit(address) for part in parts if (address := part.attrGet("href") or part.attrGet("src"))]
    return [link for link in links if not link.scheme]


def anchors(page):
    """As GitHub names them."""
    seen = Counter()
    for opening, title in pairwise(tokens(page)):
        if opening.type == "heading_open":
            name = re.sub(r"[^\w -]", "", title.content.lower()).replace(" ", "-")
            yield f"{name}-{seen[name]}" if seen[name] else name
            seen[name] += 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for link in local_links(page):
        target = page.parent / unquote(link.path) if link.path else page
        assert target.exists(), link.geturl()
        assert not link.fragment or link.fragment in anchors(target), link.geturl()


def test_every_page_is_linked_from_another():
    linked = {(page.parent / link.path).resolve() for page in PAGES for link in local_links(page)}
    assert [page.name for page in PAGES[1:] if page.resolve() not in linked] == []


def test_the_settings_in_the_manual_are_those_of_the_service():
    listed = re.findall(r"^\| `PLAINTREE_(\w+)`", (ROOT / "docs/configuration.md").read_text("utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(map(str.upper, Settings.model_fields))


def test_the_manual_names_every_action_of_the_audit_trail():
    page = (ROOT / "docs/access.md").read_text("utf-8")
    assert [action for action in Action if f"`{action}`" not in page] == []
