"""The manual's examples print what they show.

A page's blocks run from top to bottom, as one program in an empty folder:

- `python` runs, and the `text` blocks after it are what it prints. `log` blocks are what it writes to standard error.
- `console` runs each `$ command`, and the lines under it are all that it prints. It must exit 0, unless it ends in a
  comment such as `# exits 1`.
- A block of any language is saved as a file if its first line is `# NAME.EXT`, or its fence has `title="NAME.EXT"`.
- Other blocks are only shown, and so is any block under a line `<!-- not run: REASON -->`. In `sh`, the arguments of
  each `reward-managers` command are still checked.

In output, `...` stands for any text, and the amount of white space does not count.
"""

import doctest
import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from recipes.tensor_demo import make_batch, word_tokenizer
from reward_managers.cli.main import verb_parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(
    r"(?P<not_run><!-- not run: [^\n]+ -->\s*?)?^(?P<indent> *)(?P<fence>```+)(?P<language>\w*)"
    r'(?: title="(?P<title>[^"]+)")?\n(?P<body>.*?)^(?P=indent)(?P=fence)$',
    re.DOTALL | re.MULTILINE,
)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
PREAMBLE = """
def _shell(command, status):
    import subprocess
    done = subprocess.run(command, shell=True, stderr=subprocess.STDOUT)
    assert done.returncode == status, f"{command} exited {done.returncode}"
"""


def example(text):
    """Return a page's program, and what it should write to standard output and to standard error."""
    program, shown = [], {"text": "", "log": ""}
    for block in BLOCK.finditer(text):
        language, body = block["language"], textwrap.dedent(block["body"])
        named = re.match(r"# (\S+\.\w+)\n", body)
        if block["not_run"]:
            continue
        if name := block["title"] or (named and named[1]):
            program.append(f"__import__('pathlib').Path({name!r}).write_text({body!r}, encoding='utf-8')")
        elif language == "python":
            program.append(body)
        elif language == "console":
            for command, output in COMMAND.findall(body):
                status = re.search(r"#.*exits (\d+)$", command)
                program.append(f"_shell({command!r}, {status[1] if status else 0})")
                shown["text"] += output
        elif language in shown:
            shown[language] += body
    return "\n".join(program), shown["text"], shown["log"]


def check_examples(text, folder):
    program, out, err = example(text)
    (folder / "page.py").write_text(PREAMBLE + program, encoding="utf-8")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        [sys.executable, "-u", "page.py"], cwd=folder, env=environment, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for shown, printed in (out, done.stdout), (err, done.stderr):
        same = doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
        assert same, f"The page shows:\n{shown}\nIts examples print:\n{printed}"


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [str(page.relative_to(ROOT)) for page in PAGES if any(example(page.read_text("utf-8")))],
)
def test_a_pages_examples_print_what_it_shows(page, tmp_path):
    check_examples((ROOT / page).read_text("utf-8"), tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_that_are_only_shown_have_real_arguments(page):
    for block in BLOCK.finditer(page.read_text("utf-8")):
        script = block["body"].replace("\\\n", " ") if block["language"] in ("sh", "bash") else ""
        for verb, words in re.findall(r"^[^#\n]*?(?<![\w/-])reward-managers (\w+)([^|&>\n]*)", script, re.MULTILINE):
            verb_parser(verb).parse_intermixed_args(shlex.split(words, comments=True))


def test_the_example_of_a_manager_on_a_batch():
    blocks = BLOCK.finditer((ROOT / "docs/guides/verl.md").read_text("utf-8"))
    (code,) = [block["body"] for block in blocks if "manager(batch)" in block["body"]]
    tokenizer = word_tokenizer()
    names = {"tokenizer": tokenizer, "batch": make_batch(tokenizer)}
    exec(code, names)
    assert names["rewards"].sum(1).tolist() == names["info"]["score"] == [1, 0, 0, 1]


SOUND_PAGE = """
```jsonl title="rows.jsonl"
{"a": 1}
```
<!-- not run: it raises -->

```python
1 / 0
```
```python
print(open("rows.jsonl").read(), 2)
```
```text
{"a": ...} 2
```
```console
$ echo three; exit 1    # exits 1
three
```
"""


@pytest.mark.parametrize(
    "old, new", [("} 2", "} 3"), ("\nthree", "\nfour"), ("# exits 1", ""), ("not run", "run"), ("(), 2)", "(), 2, 2)")]
)
def test_an_untrue_page_fails(old, new, tmp_path):
    check_examples(SOUND_PAGE, tmp_path)
    with pytest.raises(AssertionError):
        check_examples(SOUND_PAGE.replace(old, new), tmp_path)
