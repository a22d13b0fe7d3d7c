"""The links in README.md and the manual."""

import re
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[1]
INDEX = CHECKOUT / "docs/README.md"
MANUAL = sorted(INDEX.parent.rglob("*.md"))


def prose(page):
    """The page without its code blocks, in which `#` starts a comment and not a heading."""
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text())


def anchors(page):
    """As GitHub makes them from headings: a repeated one gets -1, -2 and so on."""
    headings = re.findall(r"(?m)^#+ +(.*)", prose(page))
    names = [re.sub(r"[^\w -]", "", heading.strip().lower()).replace(" ", "-") for heading in headings]
    return {name + (f"-{n}" if n else "") for name in names for n in range(names.count(name))}


def links(page):
    """Yields each link that is not a URL: as written, the file that it names, and its anchor or ''."""
    for link in re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`]*`", "", prose(page))):
        if not re.match(r"[a-z]+:", link):
            path, _, anchor = link.partition("#")
            yield link, (page.parent / path).resolve() if path else page, anchor


def resolves(file, anchor):
    if not file.is_relative_to(CHECKOUT) or not file.exists():
        return False
    return not anchor or (file.suffix == ".md" and anchor in anchors(file))


@pytest.mark.parametrize(
    "page", [CHECKOUT / "README.md", *MANUAL], ids=lambda page: str(page.relative_to(CHECKOUT))
)
def test_every_link_resolves(page):
    assert [link for link, file, anchor in links(page) if not resolves(file, anchor)] == []


def test_every_page_is_reachable_from_the_index():
    unreached, queue = set(MANUAL) - {INDEX}, [INDEX]
    while queue:
        found = unreached & {file for _, file, _ in links(queue.pop())}
        unreached -= found
        queue += found
    assert not unreached
