"""The generated pages of the manual."""

import re

import pytest

from envbuild.profile.keys import FAMILY_KEYS, KEYS
from scripts.reference import COMMAND, DOCS, pages

PAGES = pages()


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_page_is_up_to_date(path):
    is_current = path.is_file() and path.read_text() == PAGES[path]
    assert is_current, f"{path.name} is out of date: run `{COMMAND}`, and commit what it writes"


def test_every_key_has_a_row():
    rows = re.findall(r"^\| `(\w+)", PAGES[DOCS / "reference/keys.md"], re.MULTILINE)
    assert set(rows) == {*KEYS, *FAMILY_KEYS}


def test_a_two_way_flag_is_shown_with_its_off_switch():
    assert "`--torchrun / --no-torchrun`" in PAGES[DOCS / "reference/commands.md"]


def test_a_subcommand_has_its_usage_and_its_flags():
    section = PAGES[DOCS / "reference/commands.md"].partition("## envbuild export sif\n")[2].partition("\n## ")[0]
    assert "envbuild export sif [OPTIONS] PROFILE|IMAGE" in section
    assert re.search(r"^\| `-o, --output FILE` \| .* Required\. \|$", section, re.MULTILINE)
    assert "`--cache-dir`" in section
