"""Finds the calls of a rollout, in tags or bare, and whatever sets out to be one. The ground truth has no say.

A call without tags starts a line, or follows a colon or another call. `f(x) = 2x`, `P(X = 3)` and a program's own
functions are prose. An unknown call tag, JSON after a bare name, and arguments for a tool in a sentence are malformed
calls, so that an attempt is never paid as calling nothing.
"""

import builtins
import math
import re
from collections.abc import Collection, Iterator, Sequence

from reward_managers.rollouts.answers import without_glm_box
from reward_managers.rollouts.markers import CALL_BLOCKS, TOOL_BLOCKS
from reward_managers.rollouts.replies import split_calls
from reward_managers.types import Turn
from reward_managers.verifiers.tool_calls.forms import (
    XML_CALL,
    XML_CALL_END,
    Call,
    MalformedCall,
    calls_in,
    end_of_brackets,
    json_call,
    parse_calls,
)

MAX_CHARS = 100_000
"""The most text of calls that is read in one rollout."""

_ARGUMENTS_KEY = re.compile(r"""["'](?:arguments|parameters)["']""")
_WRAPPER = re.compile(r'<\|(?:python_tag|python_start|python_end)\|>|</?answer>|"tool_calls" ?:')
_CALL_TAG = re.compile("|".join(map(re.escape, CALL_BLOCKS)))
_TOOL_TAG = re.compile("|".join(map(re.escape, TOOL_BLOCKS)))
_REACT = re.compile(r"^\**Action\**:\** *`?([\w.-]+)`?\s*\**Action Input\**:\**\s*(?:```\w*\s*)?", re.MULTILINE)
_CALL = (
    r"(?P<call>(?P<list>\[\s{0,40})?"
    r"(?:(?P<name>[A-Za-z_][\w.]{0,200})\((?P<named>\s{0,40}\w{1,100} ?=(?!=))?"
    r"""|\{\s{0,40}["'](?:name|tool_name|arguments|parameters|function|type|id)["']))"""
)
# A call starts a line, or follows the colon of a sentence.
_BARE_CALL = re.compile(
    rf"(?:^|(?<=\w): (?=`?(?:[\[{{]|[\w.]{{1,200}}\(\w{{1,100}} ?=)))[ \t`]{{0,40}}{_CALL}", re.MULTILINE
)
_NEXT_CALL = re.compile(rf"[ \t`,;]{{0,40}}(?:(?:and|or|then)[ `]{{1,2}}){{0,2}}{_CALL}")
_PROBABILITY = re.compile(r"[A-Z]|Pr|Prob|Var|Cov")
_NO_TEXT = re.compile(r"(?:```\w*)?[\s,;]*")
_LINE_END = re.compile(r"[ \t`,;.]*(?:#.*)?$", re.MULTILINE)
_MAX_BARE_STARTS = 200

# What no reader above takes for a call, but no reply to a user would hold either.
_CALL_MARK = re.compile(
    r"""(?: <[^\s<>]{0,30}?(?:tool[_▁-]?(?:call|use|code)|use_tool|func(?:tion)?[_-]?call|invoke|python_tag|_action)
          | <(?:tool|function|call|action)s?(?=[>=:]|\ name=) | \[(?:tool|function)_?(?:call|request|use) )
        (?![^\s<>]{0,30}[>\]](?:[.,;)`"']|\ [a-z]+\b(?![({<\w]|\.\w)))                  # not as a word of a sentence
      | ```(?:tool|function)\w* | to=functions\. | \bcall:[\w.-]+\{ | ^Action(?:\ Input:|:\ *[\w.-]+\ *[\[({])
      | ["'](?:tool|function|action|api|recipient)_?(?:name|calls?|use|input)?["']\s?:\s*[\[{"']
      | \A\s*(?:```\w*\s*)?(?:\[\s*)?\{\s*["'][\w.-]+["']\s?:\s*\{
      # An unknown family's: a mapping of arguments after a bare name or a marker, or XML in the place of a reply.
      | (?:^[^\w\s]{0,3}(?-i:[a-z_])[\w.-]{0,100}(?<!json)\n?|[>〉⟧»]|\bargs\W{1,3}) (?:\[\s*)?\{\s*["']\w
      | \A\s*(?-i:[a-z_])[\w.]{1,100}\(\w{1,100}=[^)]*\Z | \A\s*<[\w.-]+(?:\ \w+="[^"]*")+\s*/>\s*\Z
      | ^\W{0,3}name:\ [\w.-]+\n\W{0,4}(?:arguments|args|parameters):""",
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
_NAMED_CALL = re.compile(r"(?<![\w.\\])(?<!def )([A-Za-z_][\w.]{0,200})\(\s{0,40}\w{1,100} ?=(?!=)")
# A name with a value in brackets. `item(s)` and `area(r)` have none.
_CALL_IN_PROSE = re.compile(
    r"""(?<![\w.\\])([A-Za-z_][\w.]{1,200})\(\s{0,40}(?:(\w{1,100} ?=(?!=))|["'\[{)]|[-\d][-\d., ]{0,200}["'\[{)])"""
)
_FORMULA = re.compile(r"(?i)(?:arc|a)?(?:sin|cos|tan|cot|sec|csc)h?|ln|lg|log\w{0,3}|det|mod|lim|.['\d]+|._\w{1,3}")
_USE_OF_NAME = (
    r"""(?<![\w.])(?<!def )(?:{0})(?:\((?:[-\d"'\[{{]|\w+ ?=)|["']?\s?:?\s?\{{|>)|name["']?\s?[:=]\s?["']?(?:{0})\b"""
)
_PYTHON = re.compile(r"(?:py\w*)?\n(?!.*import \*)", re.DOTALL)
_STATEMENT = re.compile(r"^([a-z_]\w{2,100})\(.*\)$", re.MULTILINE)
_IMPORT = re.compile(r"\bimport (.*)")
_DEFINED = re.compile(r"\b(?:def|class|function|func|fn) (\w+)")
_BOUND = re.compile(r"\b(?:import|as) (\w+)|\b(\w{1,100})(?:, ?\w{1,100})? = |, (\w+)(?= =|$)", re.MULTILINE)


def calls_of_turns(turns: Sequence[Turn], offered: Collection[str] = ()) -> list[Call]:
    """Return the calls that the policy makes in a rollout, or raise `MalformedCall`. `offered` names the tools."""
    for turn in turns:
        counted = len(turn.tool_calls)
        if len(_CALL_TAG.findall(turn.shown)) > counted < len(split_calls(_TOOL_TAG.sub("", turn.shown))[1]):
            raise MalformedCall("a call stands before further reasoning, in a tool's tags or after the turn's end")
    # Where calls are in tags, the rest is prose for the user.
    if tagged := [text for turn in turns for text in turn.tool_calls]:
        if calls := [call for text in tagged for call in parse_calls(text)]:
            return calls
        if not all(tagged):
            raise MalformedCall("the tags hold no call")
    calls = [call for turn in turns for call in _untagged_calls(turn.reply, offered)]
    made = {call.name for call in calls}
    for turn in turns:
        text = turn.reply if calls else turn.shown
        if _names_another_tool(text, offered, made) or (
            not calls and (_CALL_MARK.search(text) or _calls_in_prose(text))
        ):
            raise MalformedCall("the text sets out to call a tool")
    return calls


def _untagged_calls(reply: str, offered: Collection[str]) -> Iterator[Call]:
    text = _WRAPPER.sub("\n", without_glm_box(reply))
    prose, start = [], 0
    while found := XML_CALL.search(text, start):
        closing = XML_CALL_END.search(text, found.end())
        prose.append(text[start : found.start()])
        start = closing.end() if closing else len(text)
        yield from parse_calls(text[found.start() : start])
    text, prose, start = "\n".join([*prose, text[start:]]), [], 0
    while "Action Input" in text and (found := _REACT.search(text, start)):
        prose.append(text[start : found.start()])
        start = end_of_brackets(text, found.end()) or len(text)
        yield json_call(found[1], text[found.end() : start])
    yield from _bare_calls("\n".join([*prose, text[start:]]).strip(), offered)


def _names_another_tool(text: str, offered: Collection[str], made: Collection[str]) -> bool:
    """Tell whether the text gives arguments to an offered tool that it does not call or, in code, to any such tool."""
    others = [re.escape(name) for name in offered if name not in made and name in text and len(name) > 1]
    if others and re.search(_USE_OF_NAME.format("|".join(others)), text):
        return True
    if not (made or "```" in text):
        return False
    blocks = text.split("```")[1::2]
    names = set(_NAMED_CALL.findall(text if made else "\n".join(blocks)))
    statements = {name for block in blocks if _PYTHON.match(block) for name in _STATEMENT.findall(block)}
    names = (names | statements.difference(" ".join(_IMPORT.findall(text)).replace(",", " ").split())).difference(made)
    return any(len(name) > 1 and not _PROBABILITY.fullmatch(name) for name in _foreign(names, text))


def _calls_in_prose(text: str) -> bool:
    """Tell whether a sentence gives values to a name that is no function of mathematics, Python or the reply's code."""
    pieces = text.split("```")
    found = _CALL_IN_PROSE.findall("\n".join(pieces[::2]))
    code = set(re.findall(r"[\w.]+", "\n".join(pieces[1::2]))) if found else ()
    # A capital starts a formula, such as Ca(2), unless its arguments have names.
    names = {name[0].lower() + name[1:] if named else name for name, named in found if name not in code}
    names -= {name.lower() for name, _ in found if _PROBABILITY.fullmatch(name)}
    return any(
        not (hasattr(math, name.removeprefix("math.")) or _FORMULA.fullmatch(name)) for name in _foreign(names, text)
    )


def _foreign(names: Collection[str], program: str) -> set[str]:
    """Return the names that are not Python's or the program's own, and so can only be tools."""
    if not names:
        return set()
    defined, bound = set(_DEFINED.findall(program)), {name for names in _BOUND.findall(program) for name in names}
    own = {name for name in names if name in defined or hasattr(builtins, name) or name[0].isupper()}
    return {name for name in names if name not in own and not ("." in name and name.partition(".")[0] in bound)}


def _bare_calls(reply: str, offered: Collection[str]) -> Iterator[Call]:
    """Yield the calls that stand apart from the prose. One that the prose repeats later counts once."""
    seen: list[list[Call]] = []
    position = last_end = 0
    for _ in range(_MAX_BARE_STARTS):
        follows_a_call = _NEXT_CALL.match(reply, position) if position == last_end > 0 else None
        if not (found := follows_a_call or _BARE_CALL.search(reply, position)):
            return
        position, name = found.end(), found["name"]
        certain = name in offered or bool((found["list"] or follows_a_call) and found["named"])
        fence = reply.rfind("```", 0, found.start()) if reply.count("```", 0, found.start()) % 2 else -1
        in_program = fence >= 0 and not _NO_TEXT.fullmatch(reply, max(fence, last_end), found.start())
        alone = found.start() == 0 and reply.endswith(")") and "\n" not in reply
        likely = alone or follows_a_call or _looks_like_a_tool(found, in_program)
        # `f(x) = 2x`, `P(X = 3)` and a program's own functions are no calls of a tool that nobody offered.
        if name and not (certain or found["list"] or (likely and not _PROBABILITY.fullmatch(name))):
            continue
        end = end_of_brackets(reply, found.start("call"))
        position = len(reply) if end is None else end
        in_prose = not (follows_a_call or _LINE_END.match(reply, position) or _NEXT_CALL.match(reply, position))
        if name and not found["list"] and in_prose:
            continue
        try:
            calls = calls_in(reply[found.start("call") : position])
        except MalformedCall:
            if certain or _ARGUMENTS_KEY.search(reply, found.start(), position):
                raise
            continue
        if not name and not _names_a_tool(reply[found.start() : position], calls, offered):
            continue
        if calls not in seen or follows_a_call or _NO_TEXT.fullmatch(reply, last_end, found.start()):
            seen.append(calls)
            yield from calls
        last_end = position
    raise MalformedCall("too many lines look like calls")


def _looks_like_a_tool(call: re.Match[str], in_program: bool) -> bool:
    """Tell whether a line starts as no word of prose, function of a formula or statement of the program would."""
    name = call["name"] or ""
    if in_program:
        return bool(call["named"] and _foreign([name], call.string))
    takes_nothing = len(name) > 2 and call.string.startswith(")", call.end())
    return bool(call["named"]) or "_" in name[2:] or "." in name or takes_nothing


def _names_a_tool(text: str, calls: list[Call], offered: Collection[str]) -> bool:
    """Tell a call from other JSON that has a name."""
    return any(call.arguments or call.name in offered for call in calls) or bool(_ARGUMENTS_KEY.search(text))
