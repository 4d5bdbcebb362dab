"""Parses the text of a call, in JSON, Python, XML or a model family's own form. Nothing is run.

The families are Cohere, DeepSeek, Gemma, gpt-oss, Granite, Kimi, Llama, MiniMax, Mistral and Seed. In Python text, a
variable or a formula stands for its own text, so `1 + 1` is not 2. JSON with single quotes earns nothing, because a
server's parser would drop the call.
"""

import ast
import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

from reward_managers.rewards.literals import PARSE_ERRORS, STRING, parse_python, parse_value, to_builtin

_NAME_KEYS = ("name", "tool_name")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_JSON_WORDS = {"true": True, "false": False, "null": None}
_TOKEN = re.compile(rf"""{STRING}|[()\[\]{{}}"']""", re.DOTALL)
_CALL_START = re.compile(r"[A-Za-z_][\w.]{0,200}\(|[\[{]")
_BETWEEN_CALLS = re.compile(r"[\s,;]*")
_GEMMA_CALL = re.compile(r"call:([\w.-]+)(?=\{)")
_GEMMA_KEY = re.compile(r"(?<=[{,])\s*([\w.-]+)\s*:")
# Mistral's, Kimi's and DeepSeek's two.
_NAME_BEFORE_JSON = re.compile(
    r"([\w.-]+)(?:\[CALL_ID\]\w*)?\[ARGS\](.*)"
    r"|(?:functions\.)?([\w.-]+)(?::\d+)?\s*<\|tool_call_argument_begin\|>(.*)"
    r"|function<｜tool▁sep｜>([\w.-]+)\s*```(?:json)?(.*)```"
    r"|([\w.-]+)<｜tool▁sep｜>(.*)",
    re.DOTALL,
)
_PREFIX = r"(?:\w{1,20}:|｜DSML｜ ?)?"
XML_CALL = re.compile(rf'<function=([\w.-]+)>|<{_PREFIX}invoke name="([\w.-]+)">')
XML_CALL_END = re.compile(rf"</function>|</{_PREFIX}invoke>")
_GLM_CALL = re.compile(r"([\w.-]+)\s*(?=<arg_key>|\Z)")
_XML_ARGUMENT = re.compile(
    rf'\s*(?:<parameter=([^<>]+)>|<{_PREFIX}parameter name="([^<>"]+)"(?: string="(true|false)")?>'
    rf"|<arg_key>([^<>]+)</arg_key>\s*<arg_value>)(.*?)(?:</{_PREFIX}parameter>|</arg_value>)",
    re.DOTALL,
)


class Call(NamedTuple):
    """A call of a tool. An argument without a name is kept under its position, and matches no parameter."""

    name: str
    arguments: dict[Any, Any]


class MalformedCall(ValueError):
    """Text that sets out to be a call cannot be read as one."""


class UntypedText(str):
    """An argument in XML, which does not say whether `5` is a number or a string."""


def parse_calls(text: str) -> list[Call]:
    """Return the calls of a text that holds nothing else, or raise `MalformedCall`."""
    text = text.strip()
    if text.startswith("<tool_call>") and text.endswith("</tool_call>"):  # inside <tool_calls>
        pieces = (piece.strip().removeprefix("<tool_call>") for piece in text.split("</tool_call>")[:-1])
        return [call for piece in pieces for call in parse_calls(piece)]
    if XML_CALL.match(text):
        return [_xml_call(piece.strip()) for piece in XML_CALL_END.split(text) if piece.strip()]
    if named := _GLM_CALL.match(text):
        return [Call(named[1], _xml_arguments(text[named.end() :]))]
    if named := _NAME_BEFORE_JSON.fullmatch(text):
        return [json_call(*(group for group in named.groups() if group is not None))]
    if named := _GEMMA_CALL.match(text):
        quoted = enumerate(text[named.end() :].split('<|"|>'))
        as_json = (json.dumps(piece) if at % 2 else _GEMMA_KEY.sub(r'"\1":', piece) for at, piece in quoted)
        return [json_call(named[1], "".join(as_json))]
    calls: list[Call] = []
    start = 0
    while (gap := _BETWEEN_CALLS.match(text, start)) and (start := gap.end()) < len(text):
        end = end_of_brackets(text, start) if _CALL_START.match(text, start) else None
        if end is None:
            raise MalformedCall("not a call")
        calls += calls_in(text[start:end])
        start = end
    return calls


def call_of(fields: Any) -> Call | None:
    """Return the call that a mapping describes, in OpenAI's form or with a name and arguments, or None."""
    if isinstance(fields, dict) and isinstance(fields.get("function"), dict):
        fields = fields["function"]
    name = next(filter(None, map(fields.get, _NAME_KEYS)), None) if isinstance(fields, dict) else None
    if not isinstance(name, str):
        return None
    arguments: Any = next((fields[key] for key in _ARGUMENT_KEYS if fields.get(key) not in (None, "")), {})
    if isinstance(arguments, str):
        with suppress(ValueError):
            arguments = parse_value(arguments)
    return Call(name, arguments) if isinstance(arguments, dict) else None


def json_call(name: str, text: str) -> Call:
    """Read a call whose name stands before the JSON of its arguments."""
    with suppress(*PARSE_ERRORS):
        if isinstance(arguments := to_builtin(json.loads(text)), dict):
            return Call(name, arguments)
    raise MalformedCall("the arguments are not a JSON object")


def _xml_call(text: str) -> Call:
    if not (xml := XML_CALL.match(text)):
        raise MalformedCall("not a call")
    name, body = xml[1] or xml[2], text[xml.end() :].strip()
    return json_call(name, body) if body.startswith("{") else Call(name, _xml_arguments(body))


def _xml_arguments(text: str) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    start = 0
    while found := _XML_ARGUMENT.match(text, start):
        qwen_key, invoke_key, is_string, glm_key, value = found.groups()
        key, start = qwen_key or invoke_key or glm_key, found.end()
        if key in arguments:
            raise MalformedCall("an argument is given twice")
        arguments[key] = UntypedText(value.strip("\n")) if is_string is None else value
        if is_string == "false":
            with suppress(ValueError):
                arguments[key] = parse_value(value)
    if text[start:].strip():
        raise MalformedCall("an argument is not closed, or other text follows it")
    return arguments


def end_of_brackets(text: str, start: int) -> int | None:
    """Return where the first bracket from `start` on is closed."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if token[0] in ("'", '"'):  # a string that never ends
            return None
        depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
        if depth == 0:
            return token.end()
    return None


def calls_in(text: str) -> list[Call]:
    """Read one call, or a list of calls."""
    try:
        try:
            value = to_builtin(json.loads(text))
            calls = [call_of(item) for item in (value if isinstance(value, list) else [value])]
        except json.JSONDecodeError:
            body = parse_python(text)
            calls = [_python_call(node) for node in (body.elts if isinstance(body, ast.List) else [body])]
    except PARSE_ERRORS:
        raise MalformedCall("neither JSON nor Python") from None
    if None in calls:
        raise MalformedCall("a call needs a name and arguments")
    return [call for call in calls if call]


def _python_call(node: ast.expr) -> Call | None:
    if not isinstance(node, ast.Call):
        return None
    named = {keyword.arg: _python_value(keyword.value) for keyword in node.keywords}
    if len(named) < len(node.keywords):
        return None
    return Call(ast.unparse(node.func), to_builtin({**dict(enumerate(map(_python_value, node.args))), **named}))


def _python_value(node: ast.expr) -> Any:
    """Return a literal's value. A variable or a formula is its own text, as in BFCL's ground truths."""
    if isinstance(node, ast.List | ast.Tuple):
        return [_python_value(item) for item in node.elts]
    if isinstance(node, ast.Dict):
        return {
            key and _python_value(key): _python_value(item) for key, item in zip(node.keys, node.values, strict=True)
        }
    if isinstance(node, ast.Name):
        return _JSON_WORDS.get(node.id, node.id)
    try:
        return ast.literal_eval(node)
    except ValueError:
        return ast.unparse(node)
