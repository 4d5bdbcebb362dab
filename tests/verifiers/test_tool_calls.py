import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reward_managers import Sample, Status
from tests.support.verifiers import built

CALL = {"name": "geo.weather", "arguments": {"city": "Oslo", "days": 2}}
OTHER = {"name": "clock", "arguments": {}}
PYTHON = "geo.weather(city='Oslo', days=2)"
ARGUMENTS = json.dumps(CALL["arguments"])
OPENAI = {"id": "1", "type": "function", "function": {**CALL, "arguments": ARGUMENTS}}


def tagged(*calls):
    return "\n".join(f"<tool_call>\n{json.dumps(call)}\n</tool_call>" for call in calls)


def score(response, truth=(CALL,), tools=None, **options):
    return built("tool_calls", **options).grade(Sample("", response, truth, {"tools": tools}))


@pytest.mark.parametrize(
    "response",
    [
        tagged(CALL),
        f"<think>{tagged(OTHER)}?</think>I will look.\n{tagged(CALL)}<|im_end|>",
        tagged({"name": CALL["name"], "parameters": {"days": 2.0, "city": "Oslo"}}),
        f"{tagged(CALL)}\n<tool_response>{tagged(OTHER)}</tool_response>\nIt will rain.",
        json.dumps(CALL),
        f"[TOOL_CALLS]{json.dumps([CALL])}",
        f"I will look.[TOOL_CALLS]geo.weather[ARGS]{ARGUMENTS}</s>",
        f"[TOOL_CALLS]geo.weather[CALL_ID]a1[ARGS]{ARGUMENTS}[TOOL_RESULTS]rain[/TOOL_RESULTS]I ran:\n{PYTHON}",
        '<|tool_call>call:geo.weather{city:<|"|>Oslo<|"|>,days:2}<tool_call|>',
        f"<function=geo.weather>{ARGUMENTS}</function>",
        *(f"Sure: [{PYTHON}]", f"<tool_calls>{json.dumps([CALL])}</tool_calls>", json.dumps({"tool_calls": [OPENAI]})),
        *(PYTHON, f"[{PYTHON}]", f"<tool_call>{PYTHON}</tool_call>", f"<|python_tag|>{PYTHON}"),
        f"Here it is:\n```python\n{PYTHON}\n```\nThe call\n{PYTHON}\ngets the forecast.",
        "<tool_call>\n<function=geo.weather>\n<parameter=city>\nOslo\n</parameter>\n<parameter=days>\n2\n</parameter>\n"
        "</function>\n</tool_call>",
        "<tool_call>geo.weather\n<arg_key>city</arg_key>\n<arg_value>Oslo</arg_value>\n<arg_key>days</arg_key>\n"
        "<arg_value>2</arg_value>\n</tool_call>",
        [{"role": "assistant", "content": None, "tool_calls": [OPENAI]}],
        [
            {"role": "assistant", "tool_calls": [CALL]},
            {"role": "tool", "content": tagged(OTHER)},
            {"role": "assistant", "content": "It will rain."},
        ],
    ],
)
def test_forms_of_a_call(response):
    assert score(response).value == 1
    assert json.loads(score(response).answer.replace('"2"', "2")) == [CALL]
    assert score(response, []).reason == "unwanted_call"


@pytest.mark.parametrize(
    "truth",
    [
        *(CALL, json.dumps([CALL]), str([CALL]), np.array([CALL]), [OPENAI], [PYTHON], PYTHON, f"[{PYTHON}]"),
        [{"name": CALL["name"], "arguments": {**CALL["arguments"], "zone": None}}],
        [{"geo.weather": {"city": ["Oslo", "Christiania"], "days": [2], "unit": ["", "C"]}, "clock": None}],
        [{"role": "assistant", "tool_calls": [OPENAI]}],
        f"<think>Ask.</think>\n{tagged(CALL)}",
    ],
    ids=str,
)
def test_forms_of_the_ground_truth(truth):
    assert [score(response, truth).value for response in (PYTHON, PYTHON.replace("2", "3"))] == [1, 0]


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        ("It will rain.", "no_call"),
        (f"<think>{tagged(CALL)}</think>It will rain.", "no_call"),
        (f"<think>{tagged(CALL)}", "unfinished_reasoning"),
        (f"<tool_response>{tagged(CALL)}</tool_response>Done.", "malformed_call"),
        (tagged(CALL, CALL), "unwanted_call"),
        (f"{PYTHON}\nclock(zone='CET')", "unwanted_call"),
        (tagged(OTHER), "wrong_tool"),
        ("[geo.weather(city='oslo', days=2)]", "wrong_arguments"),
        ("[geo.weather(city='Oslo', days='2')]", "wrong_arguments"),
        ("[geo.weather(city='Oslo')]", "wrong_arguments"),
        ("[geo.weather(city='Oslo', days=2, unit='C')]", "wrong_arguments"),
        ("[geo.weather('Oslo', 2)]", "wrong_arguments"),
        ("[geo.weather(city='Oslo', days=3, days=2)]", "malformed_call"),
        (f"[{PYTHON}", "malformed_call"),
        (f"{PYTHON}, clock(zone=", "malformed_call"),
        ("[TOOL_CALLS]geo.weather[ARGS]{", "malformed_call"),
        ("<tool_call>f<arg_key>x</arg_key><arg_value>1</arg_value> g</tool_call>", "malformed_call"),
        (f"<tool_call>{CALL}</tool_call>", "malformed_call"),
        (f"{tagged(CALL)}<tool_call>{{</tool_call>", "malformed_call"),
        (f"<think>a</think>{tagged(OTHER)}<think>b</think>{tagged(CALL)}", "malformed_call"),
        (f"[geo.weather(days=0x{'f' * 9000})]", "malformed_call"),
        (tagged(*[OTHER] * 257), "too_long"),
    ],
    ids=lambda value: value[:60],
)
def test_why_a_rollout_earns_nothing(response, reason):
    assert (score(response).value, score(response).reason) == (0, reason)


@pytest.mark.parametrize(
    "response",
    [
        *("f(x=1), g()", "[f(x=1)], [g()]", "[f(x=1)] or [g()]", "`f(x=1)` and then `g()`"),
        '<|python_tag|>{"name": "f", "parameters": {"x": 1}}; {"name": "g", "parameters": {}}',
        "<tool_call><function=f><parameter=x>1</parameter></function>\n<function=g></function></tool_call>",
        '[TOOL_CALLS]f[ARGS]{"x": 1}[TOOL_CALLS]g[ARGS]{}',
    ],
)
def test_every_call_on_a_line_counts(response):
    assert score(response, ["f(x=1)", "g()"]).value == 1
    assert score(response, ["f(x=1)"]).reason == score(response, []).reason == "unwanted_call"


def test_python_text_is_never_run(tmp_path):
    call = f"[geo.weather(city=open({str(tmp_path / 'ran')!r}, 'w').name, days=1 + 1)]"
    assert score(call).reason == "wrong_arguments" and score(call, call).value == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "right"),
    [
        ("city='New York', at={'lat': -1.5}", True),
        ("city='new-york', at={'lat': -1.5, 'lon': 0}, days=2, unit='c'", True),
        ("city='NYC', at={'lat': -1.5}, days=2.0", False),
        ("city='NYC', at={'lat': -1.5}, days=True", False),
        ("city='NYC', at={'lon': 0}", False),
        ("city='NYC', at={'lat': -1.5}, unit='F'", False),
        ("city='NYC', at={'lat': -1.5}, limit='15'", False),
        ("city=['New York', 'NYC'], at={'lat': -1.5}", False),
        ("at={'lat': -1.5}", False),
    ],
)
def test_accepted_values(arguments, right):
    accepted = {"city": ["New York", "NYC", ""], "at": [{"lat": [-1.5], "lon": [0, ""]}], "days": [1, 2, ""]}
    truth = [{"f": {**accepted, "unit": ["", "C"], "limit": ["1.5", ""]}}]
    tools = [{"name": "f", "parameters": {"properties": {"days": {"type": "integer"}}, "required": ["city"]}}]
    assert score(f"[f({arguments})]", json.dumps(truth), json.dumps(tools)).value == right


def test_a_default_may_be_given_or_left_out():
    properties = {"days": {"default": 2}, "unit": {"default": "C"}}
    tools = [{"type": "function", "function": {"name": CALL["name"], "parameters": {"properties": properties}}}]
    calls = [f"geo.weather(city='Oslo'{more})" for more in ("", ", unit='C'", ", unit='F'")]
    assert [score(call, tools=tools).value for call in calls] == [1, 1, 0]


def test_overlapping_accepted_values_are_paired_in_any_order():
    truth = [{"f": {"x": [1, 2]}}, {"f": {"x": [1]}}]
    assert [score(f"[f(x={a}), f(x={b})]", truth).value for a, b in ((1, 2), (2, 1), (2, 2))] == [1, 1, 0]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text("a'\"\\()[]{}\né", max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("kl"), inner, max_size=2),
    max_leaves=4,
)
CALLS = st.fixed_dictionaries(
    {"name": st.sampled_from("fg"), "arguments": st.dictionaries(st.sampled_from("xy"), VALUES, max_size=2)}
)


@settings(max_examples=60)
@given(st.lists(CALLS, min_size=2, max_size=4), st.randoms())
def test_parallel_calls_match_in_any_order_and_none_may_be_missing(calls, random):
    made = random.sample(calls, len(calls))
    texts = [f"{call['name']}({', '.join(f'{k}={v!r}' for k, v in call['arguments'].items())})" for call in made]
    assert score(tagged(*made), calls).value == score(f"[{', '.join(texts)}]", calls).value == 1
    assert score(tagged(*made[1:]), calls).reason == "missing_call"
    assert score(tagged(*made[1:]), calls, partial_credit=True).value == pytest.approx(1 - 1 / len(calls))


def test_partial_credit_falls_with_each_guess():
    near = {**CALL, "arguments": {"city": "Oslo", "days": 3}}
    responses = (tagged(near), tagged(CALL, near), tagged(CALL, near, OTHER, OTHER), tagged(OTHER))
    assert [score(response, partial_credit=True).value for response in responses] == [2 / 3, 1 / 2, 1 / 4, 0]


@pytest.mark.parametrize("truth", [[], "[]", np.array([]), "<think>No tool fits.</think><response>Sorry.</response>"])
def test_calling_nothing_needs_a_reply(truth):
    program = "Try this:\n```python\nimport plots\nplots.draw(size=3)\n```"
    for reply in (
        "No tool fits.",
        "f(x) = 2x",
        "f(x) = g(x)",
        "We need\nP(X = 3)",
        '{"name": "Ada"}',
        "I need no <tool_call> for it.",
        program,
    ):
        assert score(reply, truth).value == 1
    for reply in (" ", "<think>Hm", "clock(zone=1)", "f(1, 2)", "f(1), g(2)", "<tool_call>{"):
        assert score(reply, truth).value == 0


def test_toolrl_has_several_calls_in_a_block_and_tags_around_a_reply(grade):
    block = f"<think>Both.</think>\n<tool_call>\n{json.dumps(CALL)}\n{json.dumps(OTHER)}\n</tool_call>"
    assert grade("builtin", tagged(OTHER, CALL), block, "rlla").score == 1
    verdicts = [
        grade("builtin", reply, "<response>No.</response>", "rlla") for reply in ("<response>Hi</response>", "Hi")
    ]
    assert [verdict.reason for verdict in verdicts] == [None, "no_response_tags"]


@pytest.mark.parametrize("truth", [None, "", "Oslo", '[{"name": "f", ', [{"f": 1}], [3], "<tool_call>{</tool_call>"])
def test_a_ground_truth_that_is_no_call_is_an_error(grade, truth):
    verdict = grade("tool_calls", "No tool fits.", truth)
    assert verdict.status is Status.ERROR and "not a list of calls" in verdict.cause


def test_tools_that_are_no_schemas_are_an_error(grade):
    assert "extra_info's tools" in grade("tool_calls", PYTHON, [CALL], extra_info={"tools": ["clock"]}).cause


INVOKE = '<{0}invoke name="geo.weather">\n<{0}parameter name="city"{1}>Oslo</{0}parameter>\n'
INVOKE += '<{0}parameter name="days"{2}>2</{0}parameter>\n</{0}invoke>'


@pytest.mark.parametrize(
    "response",
    [
        f"<minimax:tool_call>\n{INVOKE.format('', '', '')}\n</minimax:tool_call>",
        "<｜DSML｜tool_calls>"
        + INVOKE.format("｜DSML｜", ' string="true"', ' string="false"')
        + "</｜DSML｜tool_calls>",
        "<seed:tool_call><function=geo.weather><parameter=city>Oslo</parameter><parameter=days>2</parameter>"
        "</function></seed:tool_call>",
        f"<|tool_calls_section_begin|><|tool_call_begin|>functions.geo.weather:0<|tool_call_argument_begin|>{ARGUMENTS}"
        "<|tool_call_end|><|tool_calls_section_end|>",
        f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>geo.weather<｜tool▁sep｜>{ARGUMENTS}<｜tool▁call▁end｜>",
        f" to=functions.geo.weather<|channel|>commentary json<|message|>{ARGUMENTS}<|call|>",
        f"Thought: I will look.\nAction: geo.weather\nAction Input: {ARGUMENTS}",
        f"<tool_calls>\n{tagged(CALL)}\n</tool_calls>",
    ],
)
def test_the_forms_of_other_families(response):
    assert (score(response).value, score(response, []).reason) == (1, "unwanted_call")


def test_glms_call_without_arguments():
    assert score("<tool_call>clock</tool_call>", [OTHER]).value == 1


@pytest.mark.parametrize(
    "block",
    [
        "# One of these:\nweather(city='Oslo')\narea(r=2)\nclock(zone='CET')",
        "from tools import weather, area, clock\nweather(city='Oslo')\narea(r=2)\nclock(zone='CET')",
        "a = weather(city='Oslo')\nprint(area(r=2))\nclock(zone='CET')",
        "# One of these:\nweather('Oslo')\narea(2)\nclock()",
    ],
)
def test_the_ground_truth_has_no_say_in_what_is_a_call(block):
    truths = (["weather(city='Oslo')"], ["area(r=2)"], ["clock(zone='CET')"], ["clock()"], [])
    assert [score(f"Try:\n```python\n{block}\n```", truth).value for truth in truths] == [0] * 5


@pytest.mark.parametrize(
    "response",
    [
        *('I will check. <tool_call name="area" arguments={"r": 2}/>', '[{"area": {"r": 2}}]', "I call area(r=2) now."),
        *('{"tool": "sum", "args": {"r": 2}}', "<|new_tool_call|>sum 2", "```tool_code\nsum 2\n```", "<area>2</area>"),
        *("Action: sum[2]", "<tool_call>sum</tool_call></think>No.", "No.<|im_end|><tool_call>sum</tool_call>"),
    ],
)
def test_what_sets_out_to_be_a_call_is_not_calling_nothing(response):
    assert score(response, [], [{"name": "area"}]).value == 0
    assert score("The tool `area(r)` needs a radius.", [], [{"name": "area"}]).value == 1


@pytest.mark.parametrize(
    "response",
    [
        *('area\n{"r": ', 'functools[{"name": "area", "r": 2}]', '<|do|>area<|with|>{"r": 2}', '{"area": {"r": 2}}'),
        *('{"name": "area", "args": {"r": 2', "area(r=2", '<area r="2"/>', "name: area\narguments:\n  r: 2"),
    ],
)
def test_a_call_in_an_unknown_form_is_not_calling_nothing(response):
    assert score(response, []).reason == "malformed_call"


@pytest.mark.parametrize(
    ("call", "score_of_none"),
    [
        *((call, 0) for call in ("area(r=2)", "`geo.area(2, 3)`", 'weather("Oslo")', "clock()", "GetArea(r=2)")),
        *((text, 1) for text in ("area(r)", "the item(s)", "sqrt(2) or ln(3)", "f(2)", "Var(X=3)", "round(2.5)")),
    ],
)
def test_a_call_in_a_sentence_is_not_calling_nothing_where_no_tools_are_listed(call, score_of_none):
    assert score(f"Calling {call} now.", []).value == score_of_none


def test_a_response_that_is_cut_off_has_not_declined_to_call():
    assert built("tool_calls").grade(Sample("s", "area", [], truncated=True)).reason == "cut_off"


def test_a_dotted_name_is_called_as_it_was_offered():
    response = tagged({**CALL, "name": "geo_weather"})
    assert [score(response, tools=[{"name": name}]).value for name in ("geo_weather", "geo.weather")] == [1, 0]


def test_python_text_prints_no_warning(recwarn):
    assert score(r"[f(a='\d', b=1if 1 else 2)]", [r"f(a='\\d', b=1 if 1 else 2)"]).value == 1
    assert not recwarn
