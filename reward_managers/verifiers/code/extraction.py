"""Finds the program in a rollout's replies.

It is the last block that looks whole. For tests that call a function, such a block defines it. For a script, it reads
input and prints, or failing that prints and defines every name that it uses; in C++, it has `main`. Earlier blocks that
define what it lacks are put before it, and if none is whole, the last one runs. A tagged block outranks an untagged
one, and a reply without fences counts as untagged.
"""

import builtins
import keyword
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from reward_managers.verifiers.code.shapes import LANGUAGES

_MAX_BLOCKS = 16
_MAX_SNIPPET_CHARS = 2000
_MAX_JOINED_CHARS = 20_000
_PIECE, _DOUBTFUL, _WHOLE = range(3)
_FENCE = re.compile(r"`{3,}|^~{3,}")
_TAG = re.compile(r"\{?([\w+#.-]*)\}?(?: \w+=.*|:\S+| #.*)?")  # a title or a file name may follow
_PYTHON_TAG = re.compile(LANGUAGES["python"], re.IGNORECASE)
_CPP_TAG = re.compile(LANGUAGES["cpp"], re.IGNORECASE)
_INCLUDE = re.compile(r"""(?m)^[ \t]{0,40}#include ?[<"]""")
_MAIN = re.compile(r"\bmain ?\(")
_CODE_TAGS = re.compile(r"(?m)^(?:<(/?)(?:code|solution)>|\[(/?)PYTHON\])")
_CODE_IN_PROSE = re.compile(r"(?m)^(?:def \w+\(|class \w+[:(]|import \w+(?:$|[,.]| as )|from [\w.]+ import )")
_DEFINES = re.compile(r"(?m)^(?:(?:def|class|import|from) .*|\w+ ?=)")
_ACTS = re.compile(r"(?m)^(?![\s#@)\]}]|(?:def|class|import|from) |\w+ ?=(?!.*(?:input|stdin))).")
# The tag on a line of its own after the fence, or the first statement on the fence's line.
_MISPLACED_TAG = re.compile(r"```(?:\n(python3?)$|(python3?) +(?=(?:import|from|def|class) [^`\n]*$))", re.MULTILINE)
_ONE_LINE_BLOCK = re.compile(r"```(python3?) +([^`]+)```")
_STRING_OR_COMMENT = re.compile(r"""#.*|"{3}|'{3}|"(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?""")
_STARTS_AS_CODE = re.compile(
    r"""(?:[ \t]*(?:#.*)?\n)*[ \t]*(?:(?:import|from|def|class|async|for|while|if|try|with|lambda|assert|global)\b"""
    r"""|@|[rbuf]?["']{3}|[(\[]|[*\w][\w.]*(?:\(|\[| ?[-+*/]?=[^=]|(?:, ?\*?\w+)*,? ?=|: ?[\w\[\], ]+=| \(.*\)$))""",
    re.MULTILINE,
)
_HAS_STATEMENT = re.compile(r"(?m)^[ \t]{0,40}(?:print|def \w+) ?\(|=[^\n=]{0,40}\binput ?\(")
_STUB = re.compile(
    r"(?i)#[ .]*(?:(?:write|put) )?your (?:code|solution|implementation)(?: goes)? here\W*(?:pass\W*)?\Z"
)
_EMPTY_BODY = re.compile(r":\s*(?:\.\.\.|pass)\s*\Z")
_READS = re.compile(r"\binput\b|stdin|open\(0|fileinput|os\.read")
_WRITES = re.compile(r"\bp?print\b|stdout|\bwrite|open\(1")
_BINDS = re.compile(
    r"(?m)^[^=\n(]*=(?!=)|\bfor [\w, ()]+ in\b|\b(?:def|class|import|from) .*|\blambda[^:\n]*|\bas \w+|\w+ ?:="
)
_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*\b(?![=\"'])")
_KNOWN_NAMES = frozenset({*keyword.kwlist, *dir(builtins)})


class Program(NamedTuple):
    """A program's source, and its language: `python` or `cpp`."""

    source: str
    language: str


def extract_program(
    replies: Sequence[str], functions: Sequence[str] = (), language: str | None = None
) -> Program | None:
    """Return the last of the replies' blocks of code that look most like a whole program.

    `functions` are the names that the tests call. Without them, a program is a script. Only blocks in `language` count.
    """
    best, best_rank = None, -1
    for reply in reversed(replies):
        blocks = [block for block in _code_blocks(reply) if language in (None, block.language)][-_MAX_BLOCKS:]
        for at, block in reversed(list(enumerate(blocks))):
            earlier = [other.source for other in blocks[:at] if other.language == block.language]
            if block.language == "cpp":
                rank = _WHOLE if _MAIN.search(block.source) else _PIECE
            else:
                rank = _rank(block.source, earlier, functions)
            if rank == _WHOLE:
                return (
                    block if block.language == "cpp" else Program(_joined(block.source, earlier, functions), "python")
                )
            if rank > best_rank:
                best, best_rank = block, rank
    return best


def _joined(code: str, earlier: Sequence[str], functions: Sequence[str]) -> str:
    """Put before the code those earlier blocks that only define things, and define something that it lacks."""
    for block in reversed(earlier):
        if len(block) + len(code) <= _MAX_JOINED_CHARS and not _ACTS.search(block):
            defined = re.findall(r"\w+", " ".join(line.partition("(")[0] for line in _DEFINES.findall(block)))
            if _lacking_names(f"{code}\n{' '.join(functions)}") & set(defined):
                code = f"{block}\n{code}"
    return code


def _rank(code: str, earlier: Sequence[str], functions: Sequence[str]) -> int:
    """Tell a program from what follows one: an example of its use, a quoted step, or the prompt's template."""
    if _STUB.search(code[-200:]):
        return _PIECE
    if functions:
        names = "|".join(map(re.escape, functions))
        if not re.search(rf"(?m)\b(?:def|class) (?:{names})\b|^(?:{names}) ?=", code):
            return _PIECE
        return _DOUBTFUL if _EMPTY_BODY.search(code[-200:]) and not re.search("return|=", code) else _WHOLE
    if len(code) > _MAX_SNIPPET_CHARS:
        return _WHOLE
    is_quoted = any(all(line.strip() in other for line in code.split("\n")) for other in earlier)
    if not _READS.search(code):
        return _DOUBTFUL if _WRITES.search(code) and not _lacking_names(code) else _PIECE
    if _WRITES.search(code):
        return _PIECE if is_quoted and _lacking_names(code) else _WHOLE
    return _WHOLE if code.strip().count("\n") > 2 and not is_quoted else _PIECE


def _lacking_names(code: str) -> set[str]:
    """Return the names that the code uses and does not define. It is untrusted, so Python's parser is not asked."""
    code = _STRING_OR_COMMENT.sub('""', code)
    defined = set(re.findall(r"\w+", " ".join(_BINDS.findall(code))))
    return set() if "import *" in code else set(_NAME.findall(code)) - defined - _KNOWN_NAMES


def _code_blocks(reply: str) -> list[Program]:
    """Return the reply's untagged blocks that look like code, then its tagged ones."""
    text = reply.replace("\r\n", "\n").replace("<|begin_of_box|>", "").replace("<|end_of_box|>", "")
    text = text.rstrip().removesuffix("</answer>").lstrip("\n").removeprefix("<answer>").rstrip()
    if "```" not in text:
        text = _CODE_TAGS.sub(lambda found: "```\n", re.sub(r"</(?:code|solution)>\Z", "\n```", text))
    text = _MISPLACED_TAG.sub(lambda found: f"```{found[1]}" if found[1] else f"```{found[2]}\n", text)
    try:
        blocks = list(_fenced(text, minds_strings=True))
    except _UnclosedString:
        blocks = list(_fenced(text, minds_strings=False))
    if blocks in ([], [("", "")]):  # no fence, or only a closing one where the prompt opened the block
        blocks = [("", _without_prose(text.removesuffix("```").rpartition("<answer>")[2]))]
    blocks = [(tag, code.removeprefix("\ufeff")) for tag, code in blocks if code.strip()]
    programs = [(code, _language(tag, code)) for tag, code in sorted(blocks, key=lambda block: bool(block[0]))]
    # A block inside a list is indented. Dedenting any other would alter blank lines in its strings.
    return [
        Program(textwrap.dedent(code) if code.lstrip("\n")[:1].isspace() else code, language)
        for code, language in programs
        if language
    ]


def _language(tag: str, code: str) -> str | None:
    if _PYTHON_TAG.fullmatch(tag):
        return "python"
    if _CPP_TAG.fullmatch(tag) or (tag.lower() in ("", "c") and _INCLUDE.search(code)):
        return "cpp"
    return "python" if not tag and (_STARTS_AS_CODE.match(code) or _HAS_STATEMENT.search(code)) else None


def _without_prose(text: str) -> str:
    """Return the code in a reply without fences: from its first definition or import, to the next line of prose."""
    if _STARTS_AS_CODE.match(text) or _INCLUDE.search(text) or not (start := _CODE_IN_PROSE.search(text)):
        return text
    lines = text[start.start() :].split("\n")
    prose = (
        at for at, line in enumerate(lines) if re.match(r"[A-Z][\w']*,? \w+", line) and not _STARTS_AS_CODE.match(line)
    )
    return "\n".join(lines[: next(prose, None)]).rstrip()


class _UnclosedString(Exception):
    """A block's triple-quoted string never ends, so the fences that seemed to be inside it are real."""


def _fenced(text: str, minds_strings: bool) -> Iterator[tuple[str, str]]:
    """Yield each fenced block's tag and code. The last may lack its closing fence."""
    tag: str | None = None
    code: list[str] = []
    fence = quote = ""
    for line in text.split("\n"):
        stripped = line.strip()
        if tag is None:
            found = _FENCE.search(stripped)
            if one_line := _ONE_LINE_BLOCK.fullmatch(stripped):
                yield one_line[1], one_line[2].strip()
            elif found and (opening := _TAG.fullmatch(stripped[found.end() :].lstrip("` "))):
                tag, code, fence = opening[1], [], found[0][:3]
        elif not quote and stripped.startswith(fence):
            yield tag, "\n".join(code)
            # A fence tagged with a language opens a block, also where the one before it was never closed.
            reopening = _PYTHON_TAG.fullmatch(name := stripped.lstrip("`~ ")) or _CPP_TAG.fullmatch(name)
            tag, code = reopening[0] if reopening else None, []
        else:
            if minds_strings and (not tag or _PYTHON_TAG.fullmatch(tag)):
                quote = _open_quote(line, quote)
            if not quote and stripped.endswith(fence) and stripped.count(fence) % 2 and stripped[0] != "#":
                yield tag, "\n".join([*code, line.rpartition(fence)[0]])
                tag = None
            else:
                code.append(line)
    if quote:
        raise _UnclosedString
    if tag is not None:
        yield tag, "\n".join(code)


def _open_quote(line: str, quote: str) -> str:
    """Return the triple quote that is open after this line, given the one that was open before it."""
    at = 0
    while True:
        if quote:
            if (end := line.find(quote, at)) < 0:
                return quote
            at, quote = end + 3, ""
        if not (token := _STRING_OR_COMMENT.search(line, at)):
            return ""
        at, quote = token.end(), token[0] if token[0] in ('"' * 3, "'" * 3) else ""
