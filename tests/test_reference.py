"""docs/reference is what the code says, and leaves no option out."""

import re
from pathlib import Path

import pytest

from docs import generate
from reward_managers.config import Options, Settings
from reward_managers.rewards.registry import is_built_in, options_of, registered_types

ROOT = Path(__file__).parents[1]


def page(name):
    return (ROOT / f"docs/reference/{name}.md").read_text("utf-8")


@pytest.mark.parametrize("columns", ["40", "200"])
def test_the_pages_are_up_to_date(columns, monkeypatch):
    monkeypatch.setenv("COLUMNS", columns)
    committed = {path: path.read_text("utf-8") for path in (ROOT / "docs/reference").glob("*.md")}
    assert generate.pages() == committed, "Run `make docs`."


def test_every_option_is_listed():
    assert all(f"`{name}`" in page("options") for name in Options.model_fields)
    for name, target in [*registered_types().items(), *registered_types(is_group=True).items()]:
        if is_built_in(target):
            own = page("verifiers").split(f"\n## {name}\n")[1].partition("\n## ")[0]
            shared = page("verifiers").partition("\n## Options of every")[2] * ("options of" in own)
            assert all(f"- `{option}`" in own + shared for option in options_of(target).model_fields), name


class Forgetful(Settings):
    described: int = 1
    """How many."""
    forgotten: int = 2


def forgetful(sample, *, described: int = 1, forgotten: int = 2):
    """Score.

    Args:
        described: How many.
    """


@pytest.mark.parametrize("owner", [Forgetful, forgetful])
def test_an_option_without_a_description_is_refused(owner):
    with pytest.raises(ValueError, match=r"`forgotten`.* has no description"):
        generate.listing(generate.option_entries(owner))


def test_every_environment_variable_of_ours_is_listed():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "reward_managers").rglob("*.py"))
    names = set(re.findall(r"\bREWARD_MANAGERS_[A-Z_]+", source))
    assert names and all(f"- `{name}`" in page("options") for name in names)
