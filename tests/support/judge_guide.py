"""The examples of the manual's guide to judges."""

import re
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
LABELLED = ROOT / "recipes/rewards/labelled.jsonl"
PAGE = (ROOT / "docs/guides/judges.md").read_text(encoding="utf-8")


def guide_spec():
    return yaml.safe_load(re.search(r"```yaml\n(trivia:.*?)```", PAGE, re.DOTALL)[1])["trivia"]
