r"""Finds a reply's choice: in its last plain statement of an answer, or else in weaker signs.

- A correction stands, and an answer that is taken back and not replaced chooses nothing.
- Comments on the other options do not change the choice, and nor does `If it were Italy, the answer would be A`.
- A unit or a symbol is no choice: `40 °C`, `The answer is $-e$`.
- `A if..., otherwise B` and a list of options are hedges, also where they include the right letter.
- An option's text must stand whole: with an option `4`, neither `\boxed{4\pi}` nor `\frac{3}{4}` chooses it.
- An opening `A:` is the counterpart of `Q:`. It is option A only where an option's text follows.
"""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from reward_managers.rollouts.answers.hedges import (
    Link,
    is_taken_back,
    link_between_marks,
    link_to_last_value,
    word_before,
)
from reward_managers.rollouts.answers.marks import closing_label, foreign_labels
from reward_managers.rollouts.answers.words import MAYBE, NOT, THEREFORE, WRONG, word_count
from reward_managers.verifiers.choice import phrases
from reward_managers.verifiers.choice.mentions import (
    LINE_LABEL,
    MENTION,
    SENTENCE_END,
    SHORT_CHARS,
    concluded,
    denies,
    set_apart,
)
from reward_managers.verifiers.choice.selection import GLUED, HEDGE, OptionTexts, joined, plain_text, read_selection

HEAD_CHARS, TAIL_CHARS = 2_000, 18_000
"""Of a longer reply, only so much of the start and of the end is read."""

_MAX_CUES = 40


class _Statement(NamedTuple):
    start: int
    end: int
    letters: str


def read_choice(reply: str, texts: OptionTexts, cut_off: bool = False) -> str | None:
    """Return the chosen letters in order, with `HEDGE` after alternatives, or None if the reply chooses nothing.

    A reply that is `cut_off` has no conclusion, so its last sentence is not taken for one.
    """
    if len(reply) > HEAD_CHARS + TAIL_CHARS:
        reply = f"{reply[:HEAD_CHARS]}\n{reply[-TAIL_CHARS:]}"
    text = _without_speaker(plain_text(reply), texts)
    lower = text.lower() if text.isascii() else "".join(char.lower()[0] for char in text)
    if (invented := phrases.NEXT_QUESTION.match(text)) and not phrases.CORRECTS.search(lower):
        return read_choice(invented[1], texts)
    cues = _spans(phrases.STATES, lower) | {(label.start, label.end) for label in foreign_labels(text)}
    stated = sorted([*_after_cues(cues, text, lower, texts), *_last_line(text, texts)])
    while len(stated) > 1 and _is_an_aside(stated[-1], stated[-2], text, lower):
        stated.pop()
    if stated:
        if retraction := phrases.RETRACTS.match(lower, stated[-1].end):
            return read_choice(text[retraction.end() :], texts, cut_off)
        start, end, _ = stated[-1]
        is_provisional = lower.endswith(phrases.PROVISIONAL, 0, start) or (
            ":" in text[start:end] and phrases.IS_A_SUBJECT.match(text, end)
        )
        if not (is_provisional or phrases.CORRECTS.search(lower, end)):
            return _final(stated, text, texts)
    elif not cut_off and (conclusion := phrases.THE_WRONG_ONE.search(text, max(0, len(text) - SHORT_CHARS))):
        return conclusion[1]
    hints = _spans(phrases.SUGGESTS, lower) | (set() if stated or cut_off else _closing_label(text))
    suggested = sorted(
        [*stated, *_after_cues(hints, text, lower, texts, weak=True), *_called_right(text, lower, texts)]
    )
    if stated:
        return _final(suggested, text, texts)
    labels = list(LINE_LABEL.finditer(text))
    one_label = len({label[1] for label in labels}) <= 1
    explains = not (one_label or suggested) and (
        phrases.ABOVE_A_HEADING.match(text) or _explains_the_others(text, labels, texts)
    )
    if (one_label or explains) and (opening := _opening(text, texts)):
        suggested = [opening, *(later for later in suggested if phrases.CORRECTS.search(lower, 0, later.end))]
    if suggested:
        return _final(suggested, text, texts)
    if "\\boxed" in text:  # the box holds no option, so an option's text elsewhere is only part of the working
        texts = OptionTexts(())
    return set_apart(text, labels, texts) or (None if cut_off else concluded(text, len(labels) > 1, texts))


def _without_speaker(text: str, texts: OptionTexts) -> str:
    """Remove the "A:" that answers a "Q:", unless an option's text follows it or it starts a list."""
    if not text.startswith("A:"):
        return text
    rest = text[2:].lstrip()
    own = texts.by_letter.get("A")
    is_label = (texts.at(rest, 0) or rest.lower().startswith(own)) if own else "B:" in rest
    return text if is_label else rest


def _is_an_aside(statement: _Statement, earlier: _Statement, text: str, lower: str) -> bool:
    """Tell whether a statement only gives the answer to another case, or boxes a variable after a capital letter."""
    if phrases.BOXED_VARIABLE.match(text, statement.start):
        aside = bool(re.search(rf"\b{earlier.letters[0]}\b", text[earlier.start : earlier.end]))
        aside = aside and not phrases.BETWEEN_ANSWERS.fullmatch(text, earlier.end, statement.start)
    else:
        before = lower[max(earlier.end, statement.start - SHORT_CHARS) : statement.start]
        aside = " would be" in lower[statement.start : statement.end] and bool(phrases.OTHER_CASE.search(before))
    return aside and not phrases.CORRECTS.search(lower, earlier.end)


def _spans(cues: re.Pattern[str], lower: str) -> set[tuple[int, int]]:
    return {cue.span() for cue in list(cues.finditer(lower))[-_MAX_CUES:]}


def _closing_label(text: str) -> set[tuple[int, int]]:
    """Return the place of the label in a last line `LABEL: B`, in any language."""
    label = closing_label(text, lambda _, after: ("x" if phrases.LABELLED.match(text, after) else "", after))
    return {(label.start, label.end)} if label and not denies(text[label.start : label.end]) else set()


def _after_cues(
    cues: set[tuple[int, int]], text: str, lower: str, texts: OptionTexts, weak: bool = False
) -> Iterator[_Statement]:
    """Yield what is named after each phrase such as "the answer is", unless the phrase is denied or supposed."""
    for cue_start, cue_end in cues:
        cue, lead_in = lower[cue_start:cue_end], phrases.LEAD_IN.match(text, cue_end)
        start = lead_in.end() if lead_in else cue_end
        found = read_selection(text, start, texts)
        if found is None or phrases.WITHDRAWN.match(text, found.end):
            continue
        if phrases.MINUS.match(text, start - 1) and (start > cue_end or text[start].islower()):
            found = read_selection(text, start - 1, texts)  # an option's text may start so
            if found is None:
                continue
        by_text = texts.at(text, start)
        if (
            by_text
            and "{" in text[cue_start:start]
            and by_text[1] == found.end
            and not phrases.BOX_END.match(text, found.end)
        ):
            continue
        before = lower[max(0, cue_start - 50) : cue_start]
        if phrases.NOT_ASSERTED.search(before) or (cue[0].isalpha() and phrases.AS_A_VERB.search(before)):
            continue
        word, at = word_before(text, cue_start) if cue[0] in "\\<" else (None, 0)
        if word == "not":
            continue
        letters, undecided = found.letters, any(words in lower[cue_end:start] for words in ("either", "one of"))
        if word == "or" and (other := phrases.LAST_LETTER.search(text[max(0, at - 10) : at].rstrip(" ,"))):
            letters, undecided = letters + other[1], True
        opens_a_block = "\n" in text[cue_end:start] or cue == "<answer>"
        if listed := _listed_below(text[start : start + HEAD_CHARS], opens_a_block, texts):
            if weak:  # "Let us look at the options:"
                continue
            letters += listed
        yield _Statement(cue_start, found.end, joined(letters + HEDGE * undecided))


def _listed_below(text: str, opens_a_block: bool, texts: OptionTexts) -> str:
    """Return the letters that label the next lines, where the first line of `text` starts a list of choices."""
    text = text.partition("</answer>")[0]
    below = (LINE_LABEL.match(text, line.end()) for line in phrases.NEXT_LINE.finditer(text))
    labels = list(filter(None, takewhile(bool, below)))
    if not labels or _explains_the_others(text, labels, texts):
        return ""
    # Below "Answer: B", only a column of bare options adds to the answer.
    if not opens_a_block and (_after_option(text, labels[0].start(1), texts) or _has_a_gap(text)):
        return ""
    return "".join(label[1].removeprefix("Option ").lstrip("([")[0] for label in labels)


def _explains_the_others(text: str, labels: list[re.Match[str]], texts: OptionTexts) -> bool:
    """Tell whether the first line names an option and stands apart, and each labelled line below comments on one."""
    if not _has_a_gap(text) or phrases.EXPLAINS.search(_after_option(text, 0, texts)):
        return False
    return all(
        phrases.EXPLAINS.search(_after_option(text, label.start(1), texts)) for label in labels[:30] if label.start()
    )


def _has_a_gap(text: str) -> bool:
    return not text.partition("\n")[2].partition("\n")[0].strip()


def _after_option(text: str, start: int, texts: OptionTexts) -> str:
    """Return what a line says after the option that starts it."""
    line = text[start : start + HEAD_CHARS].partition("\n")[0]
    found = read_selection(line, 0, texts)
    return line[found.end if found else 0 :].rstrip(" .)")


def _last_line(text: str, texts: OptionTexts) -> Iterator[_Statement]:
    """Yield the last line, if it is only letters and does not end a list of them."""
    before, _, line = text.rpartition("\n")
    start = len(text) - len(line.lstrip("#=>→ "))
    if len(line) < 30 and not LINE_LABEL.fullmatch(before.rstrip().rpartition("\n")[2]):
        found = read_selection(text, start, OptionTexts(()))
        if found and not text[found.end :].strip(".)]! ") and not texts.letter_of(text[start:]):
            yield _Statement(start, found.end, found.letters)


def _called_right(text: str, lower: str, texts: OptionTexts) -> Iterator[_Statement]:
    """Yield the subject of each phrase such as "is correct". Several in a row are all chosen."""
    letters = ""
    for praise in list(phrases.CALLED_RIGHT.finditer(lower))[-_MAX_CUES:]:
        near = max(0, praise.start() - 120)
        start = max([near, *(end.end() for end in SENTENCE_END.finditer(text, near, praise.start()))])
        for subject in list(phrases.SUBJECT.finditer(text, start, praise.start()))[:10]:
            found = read_selection(text[: praise.end()], subject.start(), texts)
            if not found or phrases.NOT_ASSERTED.search(lower, max(0, subject.start() - 50), subject.start()):
                continue
            between = text[found.end : praise.start()]
            if not between.strip(' ,")') or (between.startswith((",", ":", " (")) and not MENTION.search(between)):
                adds = praise[0].endswith(("correct", "right", "正确", "对")) and not phrases.CORRECTS.search(
                    lower, near, praise.end()
                )
                letters = letters + found.letters if adds else found.letters
                yield _Statement(subject.start(), praise.end(), joined(letters))
                break


def _opening(text: str, texts: OptionTexts) -> _Statement | None:
    """Return the choice that a reply starts with, as in "B. Paris" or "Paris, because"."""
    found = read_selection(text, 0, texts)
    if found is None or phrases.WITHDRAWN.match(text, found.end):
        return None
    rest = text[found.end : found.end + 80]
    if re.match(r"[.:)] (?:\w+ ){0,6}(?:is )?(?:wrong|incorrect)\b", rest, re.IGNORECASE) or phrases.REJECTED.match(
        rest
    ):
        return None
    stands_alone = re.match(r"\s*$| ?[.:,;!)\n(\-–—]| (?:because|since)\b| [A-Z0-9]| (?:です|입니다)", rest)
    is_own_text = re.fullmatch(rf" {GLUED}{{1,20}}\.?", text[found.end :]) and not denies(rest)  # "B 线粒体"
    return _Statement(0, found.end, found.letters) if stands_alone or is_own_text else None


def _final(statements: list[_Statement], text: str, texts: OptionTexts) -> str | None:
    """Return the last statement's letters, with those of any that stand right beside it or are offered after it."""
    last = later = statements[-1]
    letters = last.letters
    for earlier in reversed(statements[:-1]):
        between = text[earlier.end : later.start]
        if text.startswith(("[答案]", "答案]"), later.start) and text.startswith(("正确", "故"), earlier.start):
            break  # the analysis may list the true statements, where the question asks for the false one
        link = link_between_marks(between) if earlier.end <= later.start else "and"
        is_denied = link == "or" and (NOT.search(between) or WRONG.search(between))
        if len(between) > 40 or not (
            phrases.BETWEEN_ANSWERS.fullmatch(between) or (link in ("or", "and") and not is_denied)
        ):
            break
        adds = set(earlier.letters) - set(letters) and earlier.end <= later.start
        is_listed = link == "and" and re.search(r"\w|,", between.replace("answer>", ""))
        letters += earlier.letters + HEDGE * bool(adds and not is_listed)
        later = earlier
    after = text[last.end :]
    # One word may be the option's own text, as in "B. No". And the question may ask which statement is wrong.
    if is_taken_back(after) and word_count(after) > 1 and "which" not in after:
        return None
    if (closing := phrases.LAST_LETTER.search(text, max(last.end, len(text) - 40))) and closing[1] not in letters:
        between = text[last.end : closing.start()]
        link = link_to_last_value(between) or _link_in_a_clause(between)
        if link == "correction":
            return closing[1]
        if link and not _is_own_text(text[last.end - 1], between):
            letters += closing[1] + HEDGE
    for guess in phrases.SECOND_GUESS.finditer(text, last.end, last.end + SHORT_CHARS):
        if other := read_selection(text, guess.end(), texts):
            letters += other.letters + HEDGE
    return joined(letters)


def _link_in_a_clause(between: str) -> Link | None:
    """Link two letters as in "A does not hold, so C", where the first is a subject and the second a conclusion."""
    clause, _, lead = between.replace(";", ",").rpartition(",")
    if len(between) > SHORT_CHARS or not re.fullmatch(r"\)? [^\W\d][^.\n]*", clause):
        return None
    if lead.strip() and not (THEREFORE.search(lead) and not NOT.search(lead)):
        return None
    if NOT.search(clause) or WRONG.search(clause) or "fails" in clause:
        return "correction" if lead.strip() else "or"
    return "or" if lead.strip() else None


def _is_own_text(last_char: str, between: str) -> bool:
    """Tell the "(B) Vitamin C" of an option from the "B neu C" of an unknown language."""
    is_a_joiner = MAYBE.search(between) or (last_char != ")" and between.islower() and "," not in between)
    return word_count(between) == 1 and not is_a_joiner
