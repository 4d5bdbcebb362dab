"""Multiple choice: the verifier, and the reading of its ground truth and options."""

import re
from string import ascii_uppercase
from typing import Any, Literal

from reward_managers.config import Settings
from reward_managers.rewards.base import Examples, Verifier
from reward_managers.rewards.literals import extra_field, problem_of, unpacked, unusable, without_nulls
from reward_managers.rewards.registry import verifier
from reward_managers.types import Sample, Score
from reward_managers.verifiers.choice.selection import HEDGE, OptionTexts
from reward_managers.verifiers.choice.statements import read_choice

_NAMES = "mmlu_pro mmlu-pro MMLU-Pro TIGER-Lab/MMLU-Pro gpqa gpqa_* GPQA Idavidrein/gpqa stem__gpqa* stem__supergpqa*"
_SOURCES: dict[str, dict[str, int]] = {name: {} for name in [*_NAMES.split(), "choice"]}
_SOURCES |= {name: {"index_base": 0} for name in ("mmlu", "cais/mmlu")}
_TEXT_KEYS = ("text", "value", "content", "option")
_LETTERS = re.compile(r"\(?[A-Za-z]\)?(?:(?:\s*[,;&，、]\s*|,? and |\s+)\(?[A-Za-z]\)?)*\.?")
_LABEL = re.compile(r"\s*[(（]?([A-Z])(?:[.):]\s+|[．、）：]\s*|(?<=\(.)\)|\.(?![a-z]))")
_STATED = re.compile(r"\\boxed|<answer>|####|\b[Aa]nswer(?: is|:)|^Option [A-Z]\b|^\*\*[A-Z]\*\*$")


class ChoiceOptions(Settings):
    """The options of `choice`."""

    several: Literal["all", "any"] = "all"
    """Where the ground truth has several letters, the reply must choose `all` of them, or `any` single one."""
    index_base: Literal[0, 1] | None = None
    """Where the ground truth is a number, the number of option A: 0 or 1."""


@verifier("choice", sources=_SOURCES)
class ChoiceVerifier(Verifier):
    """Scores 1 where the reply chooses the right letters and no other."""

    Options = ChoiceOptions
    checks_answer = True

    def __init__(self, options: ChoiceOptions) -> None:
        self.options = options

    def grade(self, sample: Sample) -> Score:
        """Compare the chosen letters with the right ones."""
        texts = _option_texts(sample)
        right = self._right_letters(sample, texts)
        chosen = _chosen(sample, texts)
        if chosen is None:
            return Score(0.0, reason=sample.no_answer_reason)
        any_of = self.options.several == "any"
        if HEDGE in chosen or (len(chosen) > 1 and (any_of or len(right) == 1)):
            return Score(0.0, answer=chosen, reason="hedged")
        if chosen == right or (any_of and chosen in right):
            return Score(1.0, answer=chosen)
        return Score(0.0, answer=chosen, reason="wrong_answer")

    def check_ground_truth(self, sample: Sample) -> str | None:
        """Say why the ground truth names no option, if it does not."""
        return problem_of(lambda sample: self._right_letters(sample, _option_texts(sample)), sample)

    def examples(self, sample: Sample) -> Examples:
        """Write the right choice in several forms, then another letter, hedges and a denial."""
        right = self._right_letters(sample, _option_texts(sample))
        said = right[0] if self.options.several == "any" else ", ".join(right)
        other = next((letter for letter in ascii_uppercase if letter not in right), "none")
        forms = ("The answer is {}.", "\\boxed{{{}}}", "<answer>{}</answer>")
        misses = (other, f"{said} or {other}", f"{other} or {said}", f"{said}, {other}", f"not {said}")
        return Examples([form.format(said) for form in forms], [form.format(miss) for form in forms for miss in misses])

    def extract_answer(self, sample: Sample) -> str | None:
        """Return the chosen letters. A hedge casts no vote."""
        chosen = _chosen(sample, _option_texts(sample))
        return None if chosen is None or HEDGE in chosen else chosen

    def _right_letters(self, sample: Sample, texts: OptionTexts) -> str:
        truth = sample.ground_truth
        if not (isinstance(truth, str) and texts.letter_of(truth)):
            truth = unpacked(truth)
        found = [self._letters_of(item, texts) for item in (truth if isinstance(truth, list) else [truth])]
        if not found or not all(found):
            raise unusable("the ground truth is neither a letter nor the text of an option", truth)
        letters = "".join(sorted(set("".join(found))))
        if texts.count and letters[-1] not in ascii_uppercase[: texts.count]:
            raise unusable("the ground truth's letter is past the last option", truth)
        return letters

    def _letters_of(self, item: Any, texts: OptionTexts) -> str:
        """Return the letters that one item of a ground truth names, or ""."""
        if isinstance(item, bool) or not isinstance(item, str | int | float) or item != item:
            return texts.letter_of(str(item)) if isinstance(item, bool) else ""
        text, base = str(item).strip(), self.options.index_base
        number = text.removesuffix(".0")
        if number.isdecimal() and base is not None:
            return ascii_uppercase[int(number) - base] if 0 <= int(number) - base < len(ascii_uppercase) else ""
        if (len(text) > 1 or not text.isalpha()) and isinstance(item, str) and (letter := texts.letter_of(text)):
            return letter
        if number.isdecimal():
            raise unusable("the ground truth is a number: set index_base to 0 or 1, the number of option A", item)
        if _LETTERS.fullmatch(text):
            return "".join(re.findall(r"\b[A-Z]\b", text.upper()))
        if re.fullmatch("[A-J]+", text) and len(set(text)) == len(text):
            return text
        stated = read_choice(text, texts, cut_off=True) if _STATED.search(text) or _LABEL.match(text) else None
        return "" if stated is None or HEDGE in stated else stated


def _chosen(sample: Sample, texts: OptionTexts) -> str | None:
    return sample.last_answer(lambda reply: read_choice(reply, texts, sample.truncated))


def _option_texts(sample: Sample) -> OptionTexts:
    """Read the options: a list of texts, one or more mappings from letter to text, or mappings with a `text`."""
    given = extra_field(sample, "options", "choices")
    if isinstance(given, list) and given and all(isinstance(option, dict) for option in given):
        by_letter = {letter: text for option in given for letter, text in without_nulls(option).items()}
        key = next(filter(by_letter.__contains__, _TEXT_KEYS), None)
        if not key and len(by_letter) < sum(len(without_nulls(option)) for option in given):
            raise unusable(f"extra_info's options have none of the keys {', '.join(_TEXT_KEYS)}", given)
        given = [option.get(key) for option in given] if key else by_letter
    if isinstance(given, dict):
        by_letter = without_nulls(given)
        given = given["text"] if "text" in given else [by_letter[letter] for letter in sorted(by_letter)]
    if not isinstance(given, list | None):
        raise unusable("extra_info's options are not a list", given)
    texts = ["" if text is None else str(text) for text in given or ()]
    labels = [_LABEL.match(text) for text in texts]
    if all(label and label[1] == letter for label, letter in zip(labels, ascii_uppercase, strict=False)):
        texts = [_LABEL.sub("", text, count=1) for text in texts]
    return OptionTexts(texts)
