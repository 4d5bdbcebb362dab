"""Rewrites the many spellings of an answer (Unicode, HTML, LaTeX layout) into one dialect of LaTeX."""

import re
import unicodedata

_GLYPHS = {
    **dict.fromkeys("−–—‐‑‒", "-"),
    **dict.fromkeys("×·⋅∙∗", r"\cdot "),
    **dict.fromkeys("÷⁄∕", "/"),
    **dict.fromkeys("≤⩽≦", r"\le "),
    **dict.fromkeys("≥⩾≧", r"\ge "),
    **dict.fromkeys("°º˚", r"\degree "),
    **dict.fromkeys("∅⌀", r"\emptyset "),
    **dict.fromkeys('€£¥￥₹“”"`\u200b\u200c\u200d\ufeff', ""),
    **dict(zip("⟨⟩〈〉【】、。′’∣∶", "()()(),.''|:", strict=True)),
    **{glyph: rf"\mathbb{{{name}}}" for glyph, name in zip("ℝℤℕℚℂ", "RZNQC", strict=True)},
    **{chr(0x2460 + index): f",{index + 1}," for index in range(20)},
    **{
        pair[0]: f"\\{pair[1:]} "
        for pair in re.findall(
            r"\S+",
            "≠ne ≈approx ≡equiv ±pm ∓mp ∞infty √sqrt ∛cbrt ∪cup ∩cap ∈in ∉notin ∖setminus ∀forall ∃exists ⌊lfloor "
            "⌋rfloor ⌈lceil ⌉rceil ∠angle △triangle ⊥perp ∥parallel ∑sum ∏prod ∫int ∂partial →to ⊂subset ⊆subseteq "
            "αalpha βbeta γgamma δdelta εepsilon θtheta λlambda μmu πpi ρrho σsigma τtau φphi ϕphi ψpsi ωomega "
            "ΓGamma ΔDelta ΩOmega",
        )
    },
    "或": " or ",
    "和": " and ",
    "且": " and ",
}
_GLYPH_TABLE = str.maketrans(_GLYPHS)
_SUPERSCRIPT = re.compile("[⁰¹²³⁴-⁹⁺⁻ⁿ]+")
_SUBSCRIPT = re.compile("[₀-₉ₙ]+")
_VULGAR_FRACTION = re.compile("[¼-¾⅐-⅞]")

_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        # Escapes that a data set has read once too often, or once too seldom.
        (r"\x0c(?=rac)", r"\\f"),
        (r"\t(?=ext\{|imes|heta)", r"\\t"),
        (r"\\\\(?=[dt]?frac|sqrt|pi\b|text|infty|left|right|circ)(?!.*\\end)", r"\\"),
        (r"<sup>([^<]*)</sup>", r"^{\1}"),
        (r"<sub>([^<]*)</sub>", r"_{\1}"),
        (r"&(l|g)t;", lambda match: "<" if match[1] == "l" else ">"),
        (r"(?<=\d)(?:,\\! ?|\{,\}|\\,|\\ |\\;|~)(?=\d{3}(?!\d))", ""),
        (r"(?<=\d)\{,\}(?=\d)", "."),
        (r"\\(?:left|right)\.|\\(?:left|right|middle|[bB]igg?[lrm]?|displaystyle|textstyle|limits|rm|bf)(?![a-z])", ""),
        (r"\\(?:phantom|hspace|color|textcolor|tag|label)\*?\{[^{}]*\}", " "),
        (r"(\\\\)(?:\[\d+\w\w\])?|\\[,;:! ()\[\]$]|\\q?quad|[$~]", lambda match: r" \\ " if match[1] else " "),
        (r"\s+", " "),
        (r"\^ ?(?:\{ ?\\(?:circ|degree) ?\}|\\circ|\\degree|\{o\})|(?<=\d) ?\\circ(?![a-z])", r"\\degree "),
        (r"(?<=\d)\^ ?$", r"\\degree "),
        (r"\\(?:[lc]?dots[bc]?)(?![a-z])", "..."),
        (r"(?i)(?<=[\d {])([ap])\.? ?m\b\.?(?<=[.])|(?<=:\d\d) ?([ap])m\b", lambda m: rf" \text{{{m[1] or m[2]}m}}"),
        (r"\\[dtc](frac|binom)", r"\\\1"),
        (r"\\(frac|binom) ?(\d) ?(\d)", r"\\\1{\2}{\3}"),
        (r"\\(frac|binom) ?(\d)", r"\\\1{\2}"),
        (r"\\log ?_(?!10)(\d)", r"\\log_{\1}"),
        (r"\{([^{}]*)\\over(?![a-z])([^{}]*)\}", r"\\frac{\1}{\2}"),
        (r"\{([^{}]*)\\choose([^{}]*)\}", r"\\binom{\1}{\2}"),
        (r"\bC_\{?(\d+|[a-z])\}?\^\{?(\d+|[a-z])(?:\}|\b)", r"\\binom{\1}{\2}"),
        (r"(?<![\d.^_/])(\d+) (\d+) ?/ ?(\d+)(?![\d.])", r"\1\\frac{\2}{\3}"),
        (r"(?<![\d.])\d{1,3}(?: \d{3})+(?!\d)", lambda match: match[0].replace(" ", "")),
        (r"\\(?:mathbb|mathbf|Bbb) ?(?:\{ ?([RZNQC]) ?\}|([RZNQC]))", lambda match: "\\" + (match[1] or match[2]) * 2),
        (r"\\in ?([RZN])\b", r"\\in \\\1\1 "),
        (r"\b(sin|cos|tan|cot)\^\{ ?-1 ?\}", r"arc\1"),
        (r"^ ?\]([^\[\]]+,[^\[\]]+)([\[\]]) ?$", lambda match: f"({match[1]}{')' if match[2] == '[' else ']'}"),
        (r"^ ?<([^<>]+,[^<>]+)> ?$", r"(\1)"),
    )
]
_REPEATING = re.compile(
    r"(?<![\d.])(\d{0,50})\.(\d{0,50}) ?"
    r"(?:\\(?:overline|bar) ?(?:\{(\d{1,50})\}|(\d))|\((\d{1,50})\)|(\\dot\{\d\}(?:\d{0,50}\\dot\{\d\})?))"
)
_TRAILING_OFF = re.compile(r"(?<![\d.])(\d{0,50})\.(\d{0,20}?)(\d{1,6}?)\3{2,} ?\.\.\.")
_GROUPED = re.compile(r"(?<![\d.,(\[])(?<!\\\{)[1-9]\d{0,2}(?:,\d{3})+(?!\d|,\d)")
_SCIENTIFIC = re.compile(r"(?<![\d.])(\d+(?:\.\d+)?)[eE]([+-]?\d+)(?![\d.a-z^])")
_TIMES_EULER = re.compile(r"(?<![\d.])[2-9]\d*e[+-][1-9]")
_BARE_LOG = re.compile(r"\\?(?<![a-zA-Z])log(?![a-z]| ?_|\d+\()")
_ROWS = re.compile(
    r"(?P<value>= ?)?(?P<brace>\\\{ ?)?\\begin\{(?P<name>d?cases|align(?:ed)?\*?|gathered|array)\}"
    r"(?:\{[lcr| ]+\})?(?P<body>.*?)\\end\{(?P=name)\}"
)
_CONDITION_WORD = re.compile(r"\b(?:if|for|when)\b")


def spellings(text: str) -> list[str]:
    """`text` in the common dialect, then its other meanings where the notation is ambiguous."""
    if not text.isascii():
        text = _from_unicode(text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)  # type: ignore[call-overload]
    text = _REPEATING.sub(lambda match: _repeating(match[1], match[2], "".join(match.groups("")[2:])), text)
    text = _TRAILING_OFF.sub(lambda match: _repeating(*match.groups()), text)
    text = _ROWS.sub(_rows_as_list, text)

    grouped = _GROUPED.sub(lambda match: match[0].replace(",", ""), text)
    usual = _SCIENTIFIC.sub(r"{\1\\cdot 10^{\2}}", grouped)
    found = [usual, _BARE_LOG.sub(r"\\lg ", usual)]
    if not re.search(r",0\d\d", text):
        found.append(_SCIENTIFIC.sub(r"{\1\\cdot 10^{\2}}", text))  # 45,135 may be two angles
    if _TIMES_EULER.search(text):
        found.append(grouped)
    return list(dict.fromkeys(found))


def _from_unicode(text: str) -> str:
    def flat(match: re.Match[str]) -> str:
        return unicodedata.normalize("NFKC", match[0])

    # NFKC alone would turn 2² into 22.
    text = _SUPERSCRIPT.sub(lambda match: f"^{{{flat(match)}}}", text)
    text = _SUBSCRIPT.sub(lambda match: f"_{{{flat(match)}}}", text)
    text = _VULGAR_FRACTION.sub(lambda match: r"\frac{" + flat(match).replace("⁄", "}{") + "}", text)
    return unicodedata.normalize("NFKC", text.translate(_GLYPH_TABLE)).translate(_GLYPH_TABLE)


def _repeating(whole: str, fixed: str, period: str) -> str:
    period = re.sub(r"\D", "", period)
    numerator = int(whole + fixed + period) - int(whole + fixed or "0")
    return rf"{{{numerator}/{'9' * len(period)}{'0' * len(fixed)}}}"


def _rows_as_list(match: re.Match[str]) -> str:
    """A system becomes a list, a piecewise definition a set of (value, condition) pairs, an array a matrix."""
    if match["name"] == "array" and not match["brace"]:
        return rf"{match['value'] or ''}\begin{{matrix}}{match['body']}\end{{matrix}}"
    rows = [row for row in match["body"].split(r"\\") if row.strip()]
    if not match["value"]:
        return "{" + ",".join(row.replace("&", " ") for row in rows) + "}"
    pairs = (_CONDITION_WORD.sub("", row).replace("&", ",") for row in rows)
    return r"=\{" + ",".join(f"({pair})" for pair in pairs) + r"\}"
