import re
import subprocess
import sys
from pathlib import Path

import pytest

import nnhal

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", re.sub(r"`[^`]*`", "", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()
    ] == []


def test_every_option_is_documented():
    text = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in nnhal.Options.model_fields if f"`{name}`" not in text] == []


@pytest.mark.parametrize(
    ("code", "printed"),
    [
        (snippets("api.md")[-1], r"0\.090\d* +0\.244\d* +0\.665"),
        ("".join(snippets("drivers.md")), r"(?s)exponent +1 +1 exp.*cpu +1 +1 sin.*0\.8414"),
        (snippets("concurrency.md")[0], r"2\.718"),
    ],
    ids=["builder", "driver", "future"],
)
def test_the_examples_run(code, printed):
    assert re.search(printed, subprocess.check_output([sys.executable, "-c", code], text=True))
