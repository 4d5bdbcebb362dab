"""The README's example runs, and the manual's links and option table are true."""

import re
from pathlib import Path

import pytest

from recipes.tensor_demo import make_batch, word_tokenizer
from reward_managers.config import Options

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def first_block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def test_the_readmes_example_prints_what_it_shows(capsys):
    exec(first_block("README.md", "python"), {})
    assert capsys.readouterr().out == first_block("README.md", "text")


def test_the_options_example():
    tokenizer = word_tokenizer()
    names = {"tokenizer": tokenizer, "batch": make_batch(tokenizer)}
    exec(first_block("docs/options.md", "python"), names)
    assert names["rewards"].sum(1).tolist() == names["info"]["score"] == [1, 0, 0, 1]


def test_the_table_of_options_is_complete():
    table = (ROOT / "docs/options.md").read_text().partition("\n## ")[0]
    assert re.findall(r"^\| `(\w+)`", table, re.MULTILINE) == list(Options.model_fields)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
