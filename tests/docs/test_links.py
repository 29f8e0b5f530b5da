"""Links, anchors and mentions of the manual lead somewhere, and the index lists every page."""

import os
import re
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
INDEX = ROOT / "docs/README.md"
FENCED = re.compile(r"^```.*?^```", re.S | re.M)
# Either from the repository's root, or as installed under /usr/share/doc/tidemill.
MENTION = re.compile(r"(?:(?<![\w/$.-])|(?<=doc/tidemill/))docs/[\w./-]*\w(?:#[\w-]+)?")


def repository_files() -> list[Path]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout.split(b"\0")
    return [path for name in names if (path := ROOT / os.fsdecode(name)).is_file()]


FILES = repository_files()
PAGES = [path for path in FILES if path.suffix == ".md"]


def anchors(text: str) -> Iterator[str]:
    """The headings' anchors, as GitHub makes them."""
    seen: Counter[str] = Counter()
    for heading in re.findall(r"^#+ (.+)", FENCED.sub("", text), re.M):
        anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def relative_links(text: str) -> list[str]:
    targets = re.findall(r"\]\(([^)\s]+)\)", FENCED.sub("", text))
    return [target for target in targets if not re.match(r"[a-z]+:", target)]


def resolves(link: str, page: Path) -> bool:
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    if not anchor:
        return target.exists()
    return target.is_file() and anchor in anchors(target.read_text("utf-8"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page: Path) -> None:
    assert [link for link in relative_links(page.read_text("utf-8")) if not resolves(link, page)] == []


def test_mentions_of_the_manual_resolve() -> None:
    mentions = [(path, found) for path in FILES for found in MENTION.findall(path.read_text("utf-8", "replace"))]
    assert any(path.suffix == ".h" for path, _ in mentions)
    assert [(path, found) for path, found in mentions if not resolves(found, ROOT / "README.md")] == []


def test_the_index_lists_every_page() -> None:
    listed = {(INDEX.parent / link.partition("#")[0]).resolve() for link in relative_links(INDEX.read_text("utf-8"))}
    assert set(INDEX.parent.rglob("*.md")) - listed == {INDEX}


def test_broken_links_are_found(tmp_path: Path) -> None:
    page = tmp_path / "page.md"
    page.write_text(
        "# `[a.B]` keys\n## Twice\n## Twice\n```sh\n# comment [x](ignored.md)\n```\n"
        "[1](#ab-keys) [2](page.md#twice-1) [3](https://example.org) [4](#comment) [5](gone.md) [6](#twice-2)\n"
    )
    broken = [link for link in relative_links(page.read_text()) if not resolves(link, page)]
    assert broken == ["#comment", "gone.md", "#twice-2"]
