"""Writes docs/reference from the code. `make docs` runs it.

An option's description is the docstring under its field, or its entry under `Args:` in a verifier's docstring.
A `docs/PAGE.md#ANCHOR` in a description becomes a link.
"""

import argparse
import ast
import inspect
import json
import re
import textwrap
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, get_args

from pydantic.fields import FieldInfo

import reward_managers
from reward_managers.cli.main import VERBS, verb_parser
from reward_managers.config import Settings
from reward_managers.config.options import Options
from reward_managers.rewards import groups, registry, shape, spec
from reward_managers.verifiers import catalog  # noqa: F401 - registers the built-in types
from reward_managers.verifiers.judges.chat import ChatOptions
from reward_managers.verifiers.judges.model import ModelOptions

ROOT = Path(__file__).parents[1]
NOTICE = "<!-- Generated from the code by `make docs`. Do not edit. -->"
Function = ast.FunctionDef | ast.AsyncFunctionDef
Entry = tuple[str, str]

OPTIONS = """# Options

An option has one name everywhere: a key under `reward.reward_kwargs` in verl and in the [commands](commands.md), and a
keyword of a manager, a [`Scorer`](api.md#scorer) or an integration. Defaults are in parentheses, and null means
the default. A bad value raises `ConfigError` at the start."""
VERIFIERS = """# Options of the built-in verifiers

Write these beside the `type`, as in `{type: qa, match: f1}`. Each also takes the
[keys of every verifier](options.md#keys-of-every-verifier), or of [every group reward](options.md#group-rewards).
Defaults are in parentheses."""
COMMANDS = """# Commands

The exit status is 0 when done, 1 when an audit or a check fails or scoring breaks down, and 2 for bad usage or input.
A signal gives 128 plus its number. [Work with files](../guides/files.md) shows the first four commands in use."""
API = """# Python API

Import each name from the module in the heading above it. Only the managers need torch.

Wherever `reward` is an argument, it is a `Scorer`, a YAML file, a list of overrides or a config, and the
[`options`](options.md) go on top of it."""

# Where the manual says how a type grades, unless that is its own section of verifiers.md.
GUIDES = {
    "code": "guides/code.md",
    "sql": "guides/code.md#sql",
    "judge": "guides/judges.md#add-a-judge",
    "rubric": "guides/judges.md#rubrics",
    "reward_model": "guides/judges.md#reward-model",
    "pairwise_judge": "guides/judges.md#pairwise-judge",
    "length": "guides/writing-a-reward.md#group-rewards",
    "majority_vote": "guides/writing-a-reward.md#group-rewards",
    "verl": "guides/verl.md#what-grades",
}

FIRST = ["Scorer", "Sample", "Turn", "Score", "Verdict", "Status", "verifier"]
RESULTS = {"tools.audit.report": "AuditReport", "tools.diff.changes": "DiffReport", "ledger.reader": "LedgerReader"}
INTEGRATIONS = {
    "trl": "ConfiguredReward RolloutRewards",
    "slime": "SlimeReward",
    "swift": "SwiftReward",
    "generation": "ScoredGenerator Request Completion ScoredGroup Engine GenerationError",
    "vllm": "GenerationActor stream VLLMEngine",
    "verl.old_trainer": "join_trainer",
}
# The other members of these classes serve the integrations, and may change.
PUBLIC_MEMBERS = {
    "Scorer": "from_config score ascore with_options close",
    "Sample": "data_source response ground_truth extra_info prompt group_id step n_tokens truncated "
    "turns policy_turns reply shown text prompt_text is_empty last_answer",
    "LedgerReader": "runs rollouts prompts metrics alarms",
    "VLLMEngine": "",
}


def one_line(text: str) -> str:
    return " ".join(text.split())


def listing(entries: Iterable[Entry]) -> str:
    """Write a list of terms, each with its description, which is required."""
    lines = []
    for term, text in entries:
        if not text:
            raise ValueError(f"{term} has no description. Give it one in the code.")
        lines.append(f"- {term}: {one_line(text)}")
    return "\n".join(lines)


def assignments(body: Sequence[ast.stmt]) -> Iterator[tuple[str, ast.Assign | ast.AnnAssign, str]]:
    """Yield the name, the statement and the docstring of each assignment."""
    for node, following in pairwise([*body, None]):
        if isinstance(node, ast.Assign | ast.AnnAssign):
            name = ast.unparse(node.target if isinstance(node, ast.AnnAssign) else node.targets[0])
            text = following.value if isinstance(following, ast.Expr) else None
            yield name, node, str(text.value) if isinstance(text, ast.Constant) else ""


def find(module: str, name: str) -> tuple[str, Any]:
    """Return a definition and its module. It reads the source, since vLLM and torch may not be installed."""
    path = ROOT.joinpath(*module.split("."))
    tree = ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text("utf-8"))
    defined: dict[str, Any] = {name: node.value for name, node, _ in assignments(tree.body)}
    # Ray makes an actor's class from a private one.
    defined |= {node.name.lstrip("_"): node for node in tree.body if isinstance(node, ast.ClassDef)}
    defined |= {node.name: node for node in tree.body if isinstance(node, Function | ast.ClassDef)}
    if name in defined:
        return module, defined[name]
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    (origin,) = {str(node.module) for node in imports if name in [one.asname or one.name for one in node.names]}
    return find(origin, name)


def arguments_in(docstring: str) -> dict[str, str]:
    """Read the entries under `Args:`."""
    return dict(re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", docstring.partition("\nArgs:")[2], re.MULTILINE))


def descriptions(owner: Any) -> dict[str, str]:
    """Describe each option of a class of settings, or of a function."""
    if not isinstance(owner, type):
        return arguments_in(inspect.getdoc(owner) or "")
    bases = [base for base in reversed(owner.__mro__) if issubclass(base, Settings)]
    bodies = [find(base.__module__, base.__name__)[1].body for base in bases]
    return {name: text for body in bodies for name, _, text in assignments(body)}


def default(field: FieldInfo) -> str:
    if field.is_required():
        return " (required)"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, Settings) or value in (None, (), {}):
        return ""
    return f" (`{value if isinstance(value, str) else json.dumps(value)}`)"


def option_entries(owner: Any, skip: Container[str] = (), prefix: str = "") -> Iterator[Entry]:
    """Yield each option, and those nested in it. A group of a manager's options has a section of its own."""
    described = descriptions(owner)
    options: Any = owner if isinstance(owner, type) else registry.options_of(owner)
    for name, field in options.model_fields.items():
        kinds = get_args(field.annotation) or [field.annotation]
        nested = [kind for kind in kinds if type(kind) is type(Settings) and issubclass(kind, Settings)]
        if nested and owner is Options:
            yield f"[`{name}`](#{name})", described.get(name, "")
        elif name not in skip:
            yield f"`{prefix}{name}`{default(field)}", described.get(name, "")
            for kind in nested:
                yield from option_entries(kind, prefix=f"{prefix}{name}.")


def option_lists(*owners: Any, skip: Container[str] = ()) -> Iterator[str]:
    """List the options of each class under its docstring."""
    for owner in owners:
        yield from (one_line(owner.__doc__ or ""), listing(option_entries(owner, skip)))


def variables() -> Iterator[Entry]:
    """Yield the value and the docstring of each public constant that is named `*_VARIABLE`."""
    for path in (ROOT / "reward_managers").rglob("*.py"):
        if "_VARIABLE" in (source := path.read_text("utf-8")):
            for name, node, text in assignments(ast.parse(source).body):
                if re.fullmatch(r"[A-Z]\w*_VARIABLE", name) and isinstance(node.value, ast.Constant):
                    yield f"`{node.value.value!s}`", text


def options_page() -> list[str]:
    sections: dict[str, list[type[Settings]]] = {
        **{name: [type(group)] for name, group in Options() if isinstance(group, Settings)},
        "Keys of every verifier": [shape.ShapeOptions],
        "Sums and cascades": [spec._SumOptions, spec._TermOptions],
        "Functions": [spec._PathOptions, spec._VerifierFunctionOptions],
        "Group rewards": [groups._Scope, groups._GroupFunctionOptions],
    }
    parts = [OPTIONS, listing(option_entries(Options))]
    for title, owners in sections.items():
        listed_above = ("isolation", "kwargs") if title == "Group rewards" else ()
        parts += [f"## {title}", *option_lists(*owners, skip=listed_above)]
    return [*parts, "## Environment variables", listing(sorted(variables()))]


def verifiers_page() -> list[str]:
    parts = [VERIFIERS]
    shared = {"every judge": ChatOptions, "every server": ModelOptions}
    for is_group in (False, True):
        for name, target in sorted(registry.registered_types(is_group).items()):
            if not registry.is_built_in(target):
                continue
            options = registry.options_of(target)
            bases = {title: base for title, base in shared.items() if issubclass(options, base)}
            links = " and ".join(f"[{title}](#options-of-{title.replace(' ', '-')})" for title in bases)
            guide = GUIDES.get(name, f"verifiers.md#{name.replace('_', '-')}")
            summary = "A group reward. " * is_group + f"[How it grades](../{guide})."
            parts += [f"## {name}", summary + (f" It takes the options of {links}." if links else "")]
            skip = {field for base in bases.values() for field in base.model_fields}
            parts.append(listing(option_entries(options if isinstance(target, type) else target, skip)))
    parts += ["## Options of every judge", *option_lists(ChatOptions, skip=ModelOptions.model_fields)]
    return [*parts, "## Options of every server", *option_lists(ModelOptions)]


def argument(action: argparse.Action) -> str:
    """Write an argument as it is typed."""
    value = f"{{{','.join(action.choices)}}}" if action.choices else str(action.metavar or action.dest.upper())
    values = {0: "", "*": f"[{value}...]", "+": f"{value}..."}.get(action.nargs, value)
    return f"{'/'.join(action.option_strings)} {values}".strip()


def commands_page() -> list[str]:
    parsers = {verb: verb_parser(verb) for verb in VERBS}
    actions = {verb: [action for action in parsers[verb]._actions if action.dest != "help"] for verb in VERBS}
    entries = {
        verb: [(f"`{argument(action)}`", (action.help or "") % vars(action)) for action in own]
        for verb, own in actions.items()
    }
    shared = [entry for entry, count in Counter(chain(*entries.values())).items() if count > 2]
    parts = [COMMANDS]
    for verb, summary in VERBS.items():
        usage = [argument(action) for action in actions[verb] if action.required or not action.option_strings]
        parts += [f"## {verb}", f"```\n{' '.join(['reward-managers', verb, *usage])}\n```", summary]
        parts.append(listing(entry for entry in entries[verb] if entry not in shared))
        parts.append(parsers[verb].epilog or "")
        if flags := [f"{term.split()[0]}`" for term, text in entries[verb] if (term, text) in shared and "--" in term]:
            parts.append(f"[Shared arguments](#shared-arguments): {', '.join(flags)}.")
    return [*parts, "## Shared arguments", listing(shared)]


def signature(module: str, function: Function, name: str) -> str:
    """Write a call without the annotations, and with the values of its defaults."""
    arguments = function.args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    arguments.args = [node for node in arguments.args if node.arg not in ("self", "cls")]
    written = re.sub(r"\b[A-Z][A-Z_]+\b", lambda found: ast.unparse(find(module, found[0])[1]), ast.unparse(arguments))
    return f"{'await ' * isinstance(function, ast.AsyncFunctionDef)}{name}({written})"


def api_section(module: str, name: str) -> list[str]:
    def is_public(member: str) -> bool:
        return not member.startswith("_") and member in PUBLIC_MEMBERS.get(name, member).split()

    module, definition = find(module, name)
    docstring = ast.get_docstring(definition) or ""
    call, fields, entries = "", {}, arguments_in(docstring)
    if isinstance(definition, Function):
        call = signature(module, definition, name)
    else:
        fields = {member: text for member, _, text in assignments(definition.body) if is_public(member)}
        entries |= {member: text for member, text in fields.items() if text}
        for method in (node for node in definition.body if isinstance(node, Function)):
            if method.name == "__init__":
                call = signature(module, method, name)
            elif is_public(method.name):
                is_property = any("property" in ast.unparse(decorator) for decorator in method.decorator_list)
                written = method.name if is_property else signature(module, method, method.name)
                entries[written] = ast.get_docstring(method) or ""
    return [
        f"### {name}",
        call and f"```\n{textwrap.fill(call, 90, subsequent_indent='    ')}\n```",
        docstring.partition("\nArgs:")[0].strip(),
        "" if all(fields.values()) else f"Fields: {', '.join(f'`{member}`' for member in fields)}.",
        listing((f"`{term}`", text) for term, text in entries.items()),
    ]


def api_page() -> list[str]:
    rest = sorted({*reward_managers.__all__} - {*FIRST}, key=lambda name: ("Error" in name, "Manager" in name, name))
    parts = [API, "## reward_managers", *chain(*(api_section("reward_managers", name) for name in [*FIRST, *rest]))]
    parts.append("## What the functions return")
    for module, name in RESULTS.items():
        parts += api_section(f"reward_managers.{module}", name)
    for integration, names in INTEGRATIONS.items():
        module = f"reward_managers.integrations.{integration}"
        parts += [f"## {module}", *chain(*(api_section(module, name) for name in names.split()))]
    return parts


def link(path: re.Match[str]) -> str:
    title = (path["anchor"] or Path(path["page"]).stem).replace("-", " ").capitalize()
    return f"[{title}](../{path[0].removeprefix('docs/')})"


def pages() -> dict[Path, str]:
    """Return the text of each page of the reference."""
    written = {"options": options_page(), "verifiers": verifiers_page(), "commands": commands_page(), "api": api_page()}
    return {
        ROOT / f"docs/reference/{name}.md": re.sub(
            r"docs/(?P<page>[\w/-]+\.md)(?:#(?P<anchor>[\w-]+))?", link, "\n\n".join(filter(None, [*parts, NOTICE]))
        )
        + "\n"
        for name, parts in written.items()
    }


if __name__ == "__main__":
    for page, content in pages().items():
        page.write_text(content, "utf-8")
