"""The tutorial's commands work and print what it shows, and the manual's links lead somewhere."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support import ROOT, dedup, write_csv

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMAND = re.compile(r"^\$ (.*(?:\n> .*)*)\n((?:(?!\$ |```).*\n)*)", re.MULTILINE)
HOME = "/home/you"


def review_three_pairs():
    """Leave the file that the page would save. tests/review drives the page itself."""
    saved = Path("~/Downloads/pairs-1-verdicts-1.csv").expanduser()
    saved.parent.mkdir()
    write_csv(saved, [{"pair": pair, "verdict": "yes"} for pair in ("p29_1", "p11_2", "p31_13")])


def follow_tutorial(home, change_folder):
    """Run each command, and yield it with the output that is shown and the one that it gave."""
    (home / "dedup").symlink_to(ROOT)
    for command, shown in COMMAND.findall((ROOT / "docs/tutorial.md").read_text(encoding="utf-8")):
        printed = ""
        if "Downloads" in command:
            review_three_pairs()
        if command.startswith("cd "):
            change_folder(Path(command[3:]).expanduser())
        elif command.startswith("dedup "):
            printed = dedup(*shlex.split(command)[1:]).stdout.replace(str(home), HOME)
        else:
            subprocess.run(["bash", "-ec", command.replace("\n> ", "\n")], check=True)
        yield command, shown, printed


def wording(output):
    """Its lines without the figures, which the reranker and the machine's speed change."""
    return {" ".join(re.sub(r"[\d,.]+|s\b", "", line).split()) for line in output.splitlines()}


def test_the_tutorial_prints_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    steps = list(follow_tutorial(tmp_path, monkeypatch.chdir))
    for command, shown, printed in steps:
        assert bool(shown) == bool(printed), command
        # The tests' `init` writes no reranker.
        assert {line for line in wording(shown) if "granite" not in line} <= wording(printed)
    printed = "".join(printed for *_, printed in steps)
    assert "Imported 3 verdicts" in printed
    assert not re.search(r"Wrote 0\b", printed)
    assert "https://forum.example.org/t/29" in Path("todo.html").read_text(encoding="utf-8")


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", prose(target))
            slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in slugs, f"{file}#{anchor}"


def test_the_readmes_pictures_exist():
    pictures = re.findall(r'<img src="(.*?)"', prose(PAGES[0]))
    assert pictures
    assert all((ROOT / picture).exists() for picture in pictures)


def test_the_index_lists_every_page():
    index = prose(ROOT / "docs/README.md")
    unlisted = [page.name for page in PAGES[2:] if f"({page.name})" not in index]
    assert unlisted == ["README.md"]
