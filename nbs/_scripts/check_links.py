"""Fails if a page of the built site points to a file or an anchor that the site lacks.

Addresses of other sites are not visited.
"""

import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit


class Page(HTMLParser):
    """The anchors of one page, and what it points to."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.anchors: set[str | None] = {""}
        self.links: set[str] = set()
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.anchors |= {value for name, value in attrs if name == "id"}
        self.links |= {value for name, value in attrs if name in ("href", "src") and value}


def broken_links(site: Path) -> list[str]:
    """A line for each link that leads nowhere."""
    site = site.resolve()
    pages, broken = {path: Page(path) for path in site.rglob("*.html")}, []
    for path, page in pages.items():
        for link in sorted(page.links):
            if (url := urlsplit(link)).scheme or url.netloc:
                continue
            base = site if url.path.startswith("/") else path.parent
            target = (base / unquote(url.path).lstrip("/")).resolve() if url.path else path
            target = target / "index.html" if target.is_dir() else target
            found = target.is_file() and target.is_relative_to(site)
            if not found or (
                target in pages and unquote(url.fragment) not in pages[target].anchors
            ):
                broken.append(f"{path.relative_to(site).as_posix()}: {link}")
    return broken if pages else [f"{site} has no pages"]


if __name__ == "__main__":
    sys.exit("\n".join(broken_links(Path(sys.argv[1]))) or 0)
