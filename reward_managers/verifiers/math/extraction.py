r"""Chooses a response's final answer. Answers that it hedges between come back joined, as in `55 or 56`.

- A correction stands: `\boxed{6}. No, wait, 7.` answers 7. A later remark or supposition, such as `If order mattered,
  the answer would be 14`, does not replace a box.
- `\boxed{1/2} or 0.5` is one value, written twice.
- `The least is \boxed{6}. The greatest is \boxed{7}.` answers 7, or `6, 7` where the ground truth has those two parts.
- In `\boxed{7}\pi` and `2^{\boxed{7}}`, the box marks the part that was asked for.
"""

import re
from itertools import islice

from reward_managers.rollouts.answers.hedges import (
    MAX_GAP_CHARS,
    is_taken_back,
    link_between_marks,
    link_to_last_value,
    word_before,
)
from reward_managers.rollouts.answers.marks import (
    AnswerFormat,
    Mark,
    closing_label,
    is_placeholder,
    last_box,
    may_hold_mark,
    with_latex_boxes,
)
from reward_managers.rollouts.answers.words import CORRECTION
from reward_managers.types import Sample
from reward_managers.verifiers.math.lines import math_labels, read_value

_MAX_JOINED = 24
_MAX_TURNS = 4
_LOOK_BACK_CHARS = 400

_CLOSING_BOX = re.compile(r"\\boxed\{((?:[^{}\\]|\\[a-z,!%$ ]|\{[^{}\\]*\})+)\}(?:[\s$.*]|\\[)\]])*\Z")
_CLOSING_JSON = re.compile(r"""["'\n]\s*\}\s*(?:```\s*)?\Z""")
_MORE_KEYS = re.compile(r"""\s*,\s*["']""")
_CLOSING_LINE = re.compile(r"(?:####|A:|Answer:) (-?[0-9]{1,50}(?:\.[0-9]{1,50})?)\.?\n?")
_MATH_START = re.compile(
    r"[\d$\\(\[{|√π∞−€£]|[-+.±] ?[\d$\\(a-z√π]|[A-Za-z](?![A-Za-z']| [a-z]{3}| \d+-[a-z]{3})"
    r"|(?:sqrt|pi|sin|cos|tan|log|ln)\b|[a-z]{2,3}[-+^/]\W?\w\b"
)
_COMMENT = re.compile(
    r"(?i)\b(?:correct|right|clear|above|below|verif\w+|confirm\w*|check\w*|shown|boxed|follows|consistent|valid|same"
    r"|explanation|conclusion|summary|solution|reasonable|unique|final|indeed|unchanged)\b"
)
_ROUGHLY = re.compile(
    r"(?:about|approximately|exactly|actually|really|therefore|thus|indeed|just|probably|either|instead|now|equal to)"
    r" \W{0,3}\d"
)
_SECOND_VALUE = re.compile(r"\d\W{1,4}or\W{1,4}\d|[-+*/] \d+ = \d+\W{0,3}$")
_SUPPOSING = re.compile(r"(?i)\b(?:if|without|had|unless)\b[^.\n]*\Z")
_GIVING_UP = re.compile(r"(?i)\b(?:not|no|cannot|unknown|unable|unsure|wrong|incorrect)\b|n't")
_AFTER_MARK = r"(?:[\s$*.,;(]|\\[)\]]|\\q?quad|\\text\{){0,12}"
_FORMULA = r"\$\$[^$\n]{1,80}\$\$|\$[^$\n]{1,80}\$|\\[(\[][^\n]{1,80}?\\[)\]]|\\d?frac\{\d+\}\{\d+\}"
_NUMBER = r"\\?\$?-?\d[\d,]{0,40}(?:[./]\d{1,40})?(?:\\?%)?"
_GUESS_AFTER = re.compile(
    rf"(?i){_AFTER_MARK}(?:(?P<unit>[a-z]+),? (?=or ))?(?:或|(?:or|maybe|perhaps|possibly|alternatively"
    r"|(?:(?:but|though|although|however),? )?(?:it|the answer) (?:could|might|may) (?:also )?be)\b)"
    r"(?:[\s,]{1,3}(?:maybe|perhaps|possibly|else|it|is|could|might|may|also|be)\b){0,4}(?:[\s,*}]|\\q?quad){0,5}"
    rf"(?P<guess>(?(unit){_NUMBER}(?= (?P=unit)\b)|(?:(?:{_FORMULA})(?! (?:is|can|could|has|gives|yields|shows)\b)"
    rf"|{_NUMBER}(?![\d^]|[.,]\d| ?[-+*=a-z])|-?\d{{1,40}}(?= if| depending| instead))))"
)
_LAST_VALUE = re.compile(rf"(?<![\d.,^_{{/\\+*=-])({_FORMULA}|{_NUMBER})(?:[^\x00-\x7f]{{1,12}}| \w+)?[\s.!)*]*\Z")
_WORKING = re.compile(r"[=<>]|(?<![\\A-Za-z])[A-Za-z]")
_CONVERSION = re.compile(r"\W{1,3}(\w+),? \w+ \W{0,3}[\d.,]+\W{1,3}(?!\1)[^\W\d]")  # 90 minutes, or 1.5 hours
_VALUE_OF_CHOICE = re.compile(
    r"(?:\$|\\\))?(?:,? which (?:is|corresponds to)|, (?:that is|i\.e\.),?|:) "
    r"(\$[^$\n]{1,80}\$|\\\([^\n]{1,80}?\\\)|-?\d+(?:\.\d+)?)(?=\.?\s*$|\.\s)"
)
_GUESS_BEFORE = re.compile(r"(?:^|[=:>：]|(?<![\\\w])[A-Za-z]{2,}|[^\x00-\x7f])[ $(*]*(-?\d+)(?:\$|\\\))? ?$")
_CLOSING_VALUE = re.compile(r"[^\w\\]{0,3}(?:[\d\\π]|[A-Za-z](?: ?=|\W*$))")


def answer_of(sample: Sample, required: AnswerFormat | None) -> tuple[str | None, str]:
    """Return the answer of the last turn that gives one, and that turn's reply.

    A later turn's remark, such as `The answer is confirmed`, gives none, as it would not in the same turn.
    """
    whole = sample.last_answer(str)
    if whole is sample.response:  # most responses are all reply, and need no turns
        return final_answer(whole, required) or _closing_value(sample, required), whole
    answers = ((final_answer(turn.reply, required), turn.reply) for turn in reversed(sample.turns))
    latest = list(islice(((answer, reply) for answer, reply in answers if answer), _MAX_TURNS))
    answer, reply = latest.pop() if latest else (_closing_value(sample, required), "")
    for later, later_reply in reversed(latest):
        if later == answer or final_answer(f"{reply}\n\n{later_reply}", required) != answer:
            answer, reply = later, later_reply
    return answer, reply


def _closing_value(sample: Sample, required: AnswerFormat | None) -> str | None:
    """Return the value of a last line `LABEL: value`, for a finished reply that marks nothing else."""
    if required or sample.truncated or not sample.policy_turns:
        return None
    reply = sample.policy_turns[-1].reply
    mark = closing_label(reply, read_value)
    if not mark or not _CLOSING_VALUE.match(mark.text or "") or _last_mark(with_latex_boxes(reply), None):
        return None
    return _with_afterthoughts(reply, mark, mark.text or "", None)


def final_answer(reply: str, required: AnswerFormat | None = None) -> str | None:
    """Return the reply's last explicit answer, in the `required` format if there is one."""
    if not reply:
        return None
    return (None if required else _usual_ending(reply)) or _weigh_marks(with_latex_boxes(reply), required)


def _usual_ending(reply: str) -> str | None:
    """Return what `_weigh_marks` would, but sooner, where one mark ends the reply with no other near it."""
    at = reply.rfind("\\boxed{", -_LOOK_BACK_CHARS)
    if at >= 0 and (box := _CLOSING_BOX.match(reply, at)):
        before = reply[at - _LOOK_BACK_CHARS if at > _LOOK_BACK_CHARS else 0 : at]
        is_alone = "box" not in before and "</" not in before and not word_before(reply, at)[0]
        return box[1].strip() if is_alone and "box" not in box[1] and not is_placeholder(box[1]) else None
    at = reply.rstrip("\n").rfind("\n") + 1
    if line := _CLOSING_LINE.fullmatch(reply, at):
        before = reply[max(0, at - _LOOK_BACK_CHARS - 10) : at]
        return None if may_hold_mark(before) else line[1]
    return None


def _weigh_marks(reply: str, required: AnswerFormat | None) -> str | None:
    mark = _last_mark(reply, required)
    if not mark or not mark.text:
        return None
    answer = _with_rivals(reply, mark)
    if answer and mark.kind == "json" and (box := last_box(answer, 0, len(answer))):
        answer = _with_rivals(answer, box) if box.text else None
    return _with_afterthoughts(reply, mark, answer, required) if answer else None


def _with_afterthoughts(reply: str, mark: Mark, answer: str, required: AnswerFormat | None) -> str | None:
    """Return the answer as it stands after what follows its mark: a second guess, a correction or a retraction."""
    if len(reply) <= mark.end + 1:
        return answer
    if guess := _GUESS_AFTER.match(reply, mark.end):
        return f"{answer} or {guess['guess'].rstrip(',')}"
    if len(reply) - mark.end < MAX_GAP_CHARS and any(map(str.isdigit, answer)):  # a choice may be the incorrect one
        value = _LAST_VALUE.search(reply, mark.end)
        link = value and link_to_last_value(reply[mark.end : value.start()])
        if value and link and not (link == "or" and (_CONVERSION.match(reply, mark.end) or _WORKING.search(value[1]))):
            return f"{answer} or {value[1]}" if link == "or" else None if required else value[1]
        if is_taken_back(reply[mark.end :]):
            return None
    if answer in ("A", "B", "C", "D", "E") and (value := _VALUE_OF_CHOICE.match(reply, mark.end)):
        return f"({answer}) {value[1]}"
    return answer


def all_boxes(reply: str) -> list[str]:
    """Return the text of each box, for a question with several parts. Empty for a reply that changes its mind."""
    if reply.count("\\boxed") + reply.count("<|begin_of_box|>") < 2:
        return []
    reply = with_latex_boxes(reply)
    boxes: list[Mark] = []
    while len(boxes) < _MAX_JOINED and (box := last_box(reply, 0, boxes[-1].start if boxes else len(reply))):
        boxes.append(box)
    if len(boxes) < 2 or CORRECTION.search(reply, boxes[-1].end, boxes[0].start):
        return []
    return [box.text or "?" for box in reversed(boxes)]


def _last_mark(reply: str, required: AnswerFormat | None) -> Mark | None:
    if required not in (None, "boxed"):
        mark = next((mark for mark in math_labels(reply, 0, len(reply)) if mark.kind == required), None)
        box = last_box(reply, mark.start, mark.end) if mark and mark.text else None
        return box or mark
    if not required and (field := _closing_json(reply)):
        return field
    box = last_box(reply, 0, len(reply))
    if box and word_before(reply, box.start)[0] == "not":
        box = last_box(reply, 0, box.start)
    if required or (box and len(reply) - box.end < 6):
        return box
    prose = None
    for mark in math_labels(reply, box.end if box else 0, len(reply)):
        if box and mark.may_be_aside and _is_about_another_question(reply, box, mark):
            continue
        if mark.kind == "json":
            return _later_unless_remark(prose, mark)
        if mark.text is None or (_MATH_START.match(mark.text) and not (mark.may_be_aside and " than" in mark.text)):
            return _later_unless_remark(prose, mark)
        prose = _later_unless_remark(prose, mark)
    return _later_unless_remark(prose, box) if box else prose


def _closing_json(reply: str) -> Mark | None:
    """Return the answer key of a JSON object that ends the reply. It outranks any mark in the object's strings."""
    if not _CLOSING_JSON.search(reply, max(0, len(reply) - 40)):
        return None
    field = next((mark for mark in math_labels(reply, 0, len(reply)) if mark.kind == "json"), None)
    return field if field and _MORE_KEYS.match(reply, field.end) else None


def _is_about_another_question(reply: str, box: Mark, aside: Mark) -> bool:
    """Tell whether a phrase is like `If order mattered, the answer would be 12`, and corrects nothing."""
    between = reply[max(box.end, aside.start - _LOOK_BACK_CHARS) : aside.start]
    return bool(_SUPPOSING.search(between)) and not CORRECTION.search(between)


def _later_unless_remark(later: Mark | None, earlier: Mark) -> Mark:
    """Return the later mark, unless it only comments, as `The answer is correct` and `#### Check` do."""
    if later is None or not later.text:
        return earlier
    if later.may_be_aside and _MATH_START.match(earlier.text or "") and not _ROUGHLY.match(later.text):
        return earlier
    if _GIVING_UP.search(later.text[:200]) and later.kind != "hashes" and not later.may_be_aside:
        return later
    if any(map(str.isdigit, later.text[:2000])):
        repeats = earlier.text is not None and earlier.text in re.split(r"[\s$*]+|[.,](?!\d)", later.text[:2000])
        repeats = repeats and not _SECOND_VALUE.search(later.text[:2000])
        return earlier if repeats or later.kind == "hashes" else later
    is_comment = later.kind == "hashes" or later.text.count(" ") > 1 or _COMMENT.search(later.text[:200])
    return earlier if is_comment and not _COMMENT.search((earlier.text or "")[:200]) else later


def _with_rivals(reply: str, mark: Mark) -> str | None:
    """Return the mark's text, with that of the marks just before it that it adds to and does not replace."""
    texts, joiner = [mark.text or ""], ", "
    for _ in range(_MAX_JOINED):
        previous = _previous(reply, mark)
        if previous is None or mark.start - previous.end > MAX_GAP_CHARS:
            break
        gap = reply[previous.end : mark.start]
        if previous.text is None:
            if "\n" not in gap and previous.kind == "boxed":
                return None  # inside a box that is never closed
            break
        if previous.end > mark.start:
            if previous.kind != "boxed":
                break
            texts = [previous.text]
        elif (link := link_between_marks(gap)) == "or":
            texts, joiner = [previous.text, *texts], " or "
        elif link == "and" and previous.kind == mark.kind:
            texts = [previous.text, *texts]
        elif link == "and" and "\n" not in gap:
            texts, joiner = [previous.text, *texts], " or "
        else:
            break
        mark = previous
    if mark.kind == "boxed":
        word, at = word_before(reply, mark.start) if texts[0].lstrip("-").isdecimal() else (None, 0)
        # "1/2 or \boxed{0.5}" restates. Two different integers cannot.
        if word == "or" and (guess := _GUESS_BEFORE.search(reply[max(0, at - 30) : at])):
            texts, joiner = [guess[1], *texts], " or "
    elif joiner == ", " and len(texts) == 2 and mark.kind not in ("answer_tag", "json"):
        return texts[1]  # a second answer line straight after the first corrects it
    return texts[0] if len(texts) == 1 else joiner.join(dict.fromkeys(texts))


def _previous(reply: str, mark: Mark) -> Mark | None:
    low = max(0, mark.start - _LOOK_BACK_CHARS)
    if mark.kind == "json":  # only another key is a rival: the object's strings hold the working
        return next((label for label in math_labels(reply, low, mark.start) if label.kind == "json"), None)
    box = last_box(reply, low, mark.start)
    if mark.kind == "boxed":
        tags = (label for label in math_labels(reply, low, mark.start) if label.kind == "answer_tag")
        tag = next(tags, None) if "</" in reply[low : mark.start] else None
        return tag if tag and tag.end <= mark.start and (box is None or box.end < tag.end) else box
    label = next(math_labels(reply, box.end if box else low, mark.start), None)
    if label and label.end > mark.start:  # "Answer: 55 or the answer is 56"
        overlap = reply[label.start : mark.start]
        hedge = re.search(r"(\S+),? or\W*$", overlap)
        return label._replace(end=label.start + hedge.end(1), text=hedge[1]) if hedge else None
    return label or box
