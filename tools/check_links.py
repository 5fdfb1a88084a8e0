"""Checks that each link in the docs and the API reference leads to a file and an anchor.

Links to other sites are left alone, so this needs no network.
"""

import re
import sys
from collections.abc import Iterator
from functools import cache
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

from tools.build_reference import REFERENCE

ROOT = Path(__file__).resolve().parent.parent


class Page(HTMLParser):
    """The links and anchors of an HTML or Markdown file."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.links: list[str] = []
        self.anchors: set[str] = set()
        text = path.read_text()
        if path.suffix == ".md":
            markdown = MarkdownIt().enable("table")
            tokens = markdown.parse(text)
            for index, token in enumerate(tokens):
                if token.type == "heading_open":
                    self._add_heading("".join(x.content for x in tokens[index + 1].children or ()))
            text = markdown.render(text)
        self.feed(text)

    def _add_heading(self, title: str) -> None:
        """Names its anchor as GitHub does."""
        anchor = stem = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        repeats = 0
        while anchor in self.anchors:
            repeats += 1
            anchor = f"{stem}-{repeats}"
        self.anchors.add(anchor)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.links += [value for name, value in attrs if value and name in ("href", "src")]
        self.anchors |= {value for name, value in attrs if value and name == "id"}


read_page = cache(Page)


def broken_links(path: Path) -> Iterator[str]:
    for link in read_page(path).links:
        url = urlsplit(link)
        if url.scheme or url.netloc:
            continue
        target = (path.parent / unquote(url.path)).resolve() if url.path else path
        has_anchors = target.suffix in (".md", ".html")
        if not target.exists():
            yield f"{path}: {link} leads to no file"
        elif (
            url.fragment and has_anchors and unquote(url.fragment) not in read_page(target).anchors
        ):
            yield f"{path}: {link} leads to no anchor"


def main() -> None:
    reference = sorted(REFERENCE.rglob("*.html"))
    if not reference:
        sys.exit("there is no API reference; run `make docs`")
    pages = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md"), *reference]
    if problems := [problem for page in pages for problem in broken_links(page)]:
        sys.exit("\n".join(problems))
    print(f"the links of {len(pages)} pages are sound")


if __name__ == "__main__":
    main()
